# Writes OUTPUT: the bytes of INPUT, as the elements of an array.
file(READ ${INPUT} hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," elements ${hex})
file(WRITE ${OUTPUT} "${elements}\n")

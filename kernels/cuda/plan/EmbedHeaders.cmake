# Writes OUTPUT: a `{name, text},` initialiser for each of HEADERS, named relative to ROOT.
set(entries "")
foreach(header IN LISTS HEADERS)
  file(READ ${header} text)
  file(RELATIVE_PATH name ${ROOT} ${header})
  string(APPEND entries "{\"${name}\", R\"header(${text})header\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${entries}")

# Writes OUTPUT: a constant with a hash of the files in the list SOURCES.
set(hash "")
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} own)
  string(SHA256 hash "${hash}${own}")
endforeach()
string(SUBSTRING ${hash} 0 16 hash)
file(WRITE ${OUTPUT} "constexpr char kFingerprint[] = \"${hash}\";\n")

# Linked statically: a bundled libedit would not find the bundled libraries that it needs itself.
llmc_library(llmc_terminal llmc_base -l:libedit.a -l:libtinfo.a -l:libbsd.a -l:libmd.a)

pkg_check_modules(Libedit REQUIRED IMPORTED_TARGET GLOBAL libedit)

llmc_library(llmc_terminal llmc_base PkgConfig::Libedit)

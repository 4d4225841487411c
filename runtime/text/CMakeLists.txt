pkg_check_modules(Oniguruma REQUIRED IMPORTED_TARGET GLOBAL oniguruma)
pkg_check_modules(Utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

llmc_library(llmc_text RECURSE llmc_base PkgConfig::Oniguruma PkgConfig::Utf8proc)
llmc_optimize_for_size(jinja/*.cpp)

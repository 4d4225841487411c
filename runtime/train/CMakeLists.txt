find_package(ZLIB REQUIRED)
# Shared, so that users can replace it, as its licence asks.
find_library(LLMC_CSV libcsv.so REQUIRED)

llmc_library(llmc_train RECURSE llmc_executor llmc_checkpoint llmc_text llmc_decode ZLIB::ZLIB
             ${LLMC_CSV})
llmc_optimize_for_size(Columns.cpp ReadDataset.cpp RowShapes.cpp TableRows.cpp)
target_include_directories(llmc_train SYSTEM PRIVATE ${LLMC_XXHASH_INCLUDE})
target_compile_definitions(llmc_train PRIVATE XXH_INLINE_ALL)

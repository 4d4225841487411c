# Finds the CUDA Toolkit's headers. Nothing links to its libraries: they are loaded when needed.
# Sets LLMC_CUDA and LLMC_CUDA_ROOT, and defines the interface target llmc_cuda_headers.
option(LLMC_USE_CUDA "Build the CUDA target if the CUDA Toolkit is found" ON)

find_path(LLMC_CUDA_ROOT nvvm/libdevice/libdevice.10.bc
          HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda ${PROJECT_SOURCE_DIR}/.deps/cuda
          NO_DEFAULT_PATH)
find_path(LLMC_CUDA_INCLUDE cublasLt.h HINTS ${LLMC_CUDA_ROOT}
          PATH_SUFFIXES include targets/x86_64-linux/include NO_DEFAULT_PATH)

add_library(llmc_cuda_headers INTERFACE)
if(LLMC_USE_CUDA AND LLMC_CUDA_ROOT AND LLMC_CUDA_INCLUDE)
  set(LLMC_CUDA ON)
  target_include_directories(llmc_cuda_headers SYSTEM INTERFACE ${LLMC_CUDA_INCLUDE})
  target_compile_definitions(llmc_cuda_headers INTERFACE LLMC_CUDA=1)
  # Programs look for a toolkit beside their folder, so those in the build find this one.
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  file(CREATE_LINK ${LLMC_CUDA_ROOT} ${PROJECT_BINARY_DIR}/cuda SYMBOLIC)
  file(CREATE_LINK ${LLMC_CUDA_ROOT} ${PROJECT_BINARY_DIR}/test/cuda SYMBOLIC)
  message(STATUS "CUDA Toolkit: ${LLMC_CUDA_ROOT}")
else()
  set(LLMC_CUDA OFF)
  target_compile_definitions(llmc_cuda_headers INTERFACE LLMC_CUDA=0)
  message(STATUS "No CUDA Toolkit: building the CPU target alone")
endif()

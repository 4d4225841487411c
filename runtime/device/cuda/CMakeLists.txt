if(LLMC_CUDA)
  llmc_library(llmc_cuda_device llmc_device llmc_cpu_device llmc_cuda_headers llmc_cuda_toolkit
               ${CMAKE_DL_LIBS})
else()
  add_library(llmc_cuda_device STATIC absent/NoCudaDevice.cpp)
  target_link_libraries(llmc_cuda_device PUBLIC llmc_device)
endif()

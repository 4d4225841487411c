llmc_test(llmc_cuda_device_tests llmc_cuda_device llmc_cuda_headers llmc_kernel_tuning
          llmc_test_support)

# Again as an older GPU, and with blocks, warps and streams in another order.
add_test(NAME llmc_cuda_device_tests_sm80 COMMAND llmc_cuda_device_tests
                                                  --gtest_filter=CudaDevice.*:PlantedFault.*)
set_property(TEST llmc_cuda_device_tests_sm80 PROPERTY ENVIRONMENT LLMC_STANDIN_SM=80
                                                       LLMC_STANDIN_SEED=2)

# And under a driver whose graphs have no dependent launch, and which needs the older cuBLASLt.
add_test(NAME llmc_cuda_device_tests_cuda12 COMMAND llmc_cuda_device_tests
                                                    --gtest_filter=CudaDevice.*Dependent*:*Cublas*)
set_property(TEST llmc_cuda_device_tests_cuda12 PROPERTY ENVIRONMENT LLMC_STANDIN_DRIVER=12020)

foreach(test llmc_cuda_device_tests llmc_cuda_device_tests_sm80 llmc_cuda_device_tests_cuda12)
  llmc_use_cuda_standin(${test})
  set_property(TEST ${test} PROPERTY SKIP_REGULAR_EXPRESSION "there is no GPU")
endforeach()

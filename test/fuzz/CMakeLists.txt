# libFuzzer targets for the readers of untrusted files. ctest runs each briefly from a fixed seed,
# and tools/fuzz runs them for longer. They use ASan, which cannot be combined with TSan.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR LLMC_SANITIZE MATCHES "thread")
  return()
endif()

add_library(llmc_fuzz_flags INTERFACE)
target_compile_options(llmc_fuzz_flags INTERFACE -O1 -gline-tables-only -fno-sanitize-recover=all
                                                 -fsanitize=fuzzer-no-link,address,undefined)
target_compile_definitions(llmc_fuzz_flags INTERFACE _GLIBCXX_ASSERTIONS)
target_link_options(llmc_fuzz_flags INTERFACE -fsanitize=fuzzer,address,undefined)

# instrument(LIBRARY PATTERN [dependency...]): LIBRARY_fuzz, its matching sources with sanitizers.
function(instrument library pattern)
  get_target_property(sources ${library} SOURCES)
  list(FILTER sources INCLUDE REGEX "${pattern}\\.cpp$")
  add_library(${library}_fuzz STATIC ${sources})
  target_compile_definitions(${library}_fuzz PRIVATE $<TARGET_PROPERTY:${library},COMPILE_DEFINITIONS>)
  # The original brings its dependencies and generated headers. It comes later on the link line, so
  # none of its code is taken.
  target_link_libraries(${library}_fuzz PUBLIC llmc_fuzz_flags ${ARGN} ${library})
endfunction()

instrument(llmc_base ".*")
instrument(llmc_kernel_problems ".*")
instrument(llmc_cpu_plan ".*" llmc_kernel_problems_fuzz)
instrument(llmc_artifact ".*" llmc_base_fuzz llmc_cpu_plan_fuzz)
instrument(llmc_models ".*" llmc_base_fuzz)
instrument(llmc_text ".*" llmc_base_fuzz)
instrument(llmc_decode "/GenerationSettings" llmc_text_fuzz)
instrument(llmc_model "/ReplyRules" llmc_decode_fuzz)
instrument(llmc_server "/Call" llmc_model_fuzz)
instrument(llmc_checkpoint "/(Safetensors|GgufFile|GgufHeader|GgufText|GgufTypes|Restore)" llmc_models_fuzz)

add_library(llmc_fuzz_entry OBJECT Fuzz.cpp)
target_link_libraries(llmc_fuzz_entry PUBLIC llmc_base_fuzz)

# fuzzer(NAME SOURCE LIBRARY RUNS [SEED...]): llmc_fuzz_NAME, with its seeds in seeds/NAME.
function(fuzzer name source library runs)
  add_executable(llmc_fuzz_${name} ${source})
  target_link_libraries(llmc_fuzz_${name} PRIVATE llmc_fuzz_entry ${library}_fuzz)
  set_target_properties(llmc_fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                     ${PROJECT_BINARY_DIR}/test/bin)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/seeds/${name})
  file(MAKE_DIRECTORY ${folder})
  foreach(seed IN LISTS ARGN)
    if(IS_ABSOLUTE ${seed}) # The others are written into the folder by the build.
      file(RELATIVE_PATH relative ${PROJECT_SOURCE_DIR} ${seed})
      string(MAKE_C_IDENTIFIER ${relative} copy)
      configure_file(${seed} ${folder}/${copy} COPYONLY)
      set(seed ${copy})
    endif()
    list(APPEND seeds ${seed})
  endforeach()
  # With no corpus folder to grow, every run starts from the same inputs.
  list(JOIN seeds "," seeds)
  add_test(NAME fuzz/${name} WORKING_DIRECTORY ${folder}
           COMMAND llmc_fuzz_${name} -seed=1 -runs=${runs} -seed_inputs=${seeds} -verbosity=0
                   -artifact_prefix=${CMAKE_CURRENT_BINARY_DIR}/${name}-)
  set_tests_properties(fuzz/${name} PROPERTIES LABELS fuzz)
endfunction()

file(GLOB configs ../fixtures/*/config.json)
file(GLOB ggufs ../fixtures/gguf/gemma/*.gguf ../fixtures/gguf/gpt-oss/*.gguf
                ../fixtures/gguf/llama/*.gguf ../fixtures/gguf/qwen3.5-moe/*.gguf
                ../fixtures/gguf/gpt2/*.gguf ../fixtures/gguf/qwen3-next/*.gguf
                ../fixtures/gguf/deepseek-v3/*.gguf)
file(GLOB requests seeds/*.request)
file(GLOB safetensors seeds/*.safetensors*)
file(GLOB templates seeds/*.jinja ../runtime/text/templates/*.jinja)
file(GLOB tokenizers seeds/*.tokenizer)
fuzzer(artifact FuzzArtifact.cpp llmc_artifact 5000 whole payload earlier)
fuzzer(chat_template FuzzChatTemplate.cpp llmc_text 2000 ${templates})
fuzzer(config FuzzConfig.cpp llmc_models 10000 ${configs})
fuzzer(gguf FuzzGguf.cpp llmc_checkpoint 500 ${ggufs})
fuzzer(request FuzzRequest.cpp llmc_server 10000 ${requests})
fuzzer(safetensors FuzzSafetensors.cpp llmc_checkpoint 10000 ${safetensors})
fuzzer(tokenizer FuzzTokenizer.cpp llmc_text 5000 ${tokenizers})

add_executable(llmc_artifact_seeds WriteArtifactSeeds.cpp)
target_link_libraries(llmc_artifact_seeds PRIVATE llmc_test_support llmc_artifact)
set_target_properties(llmc_artifact_seeds PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                     ${PROJECT_BINARY_DIR}/test/bin)
add_custom_command(TARGET llmc_artifact_seeds POST_BUILD
                   COMMAND llmc_artifact_seeds ${PROJECT_SOURCE_DIR}/test/fixtures/releases/0.1.0/int8.llmc
                   WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/seeds/artifact)
add_dependencies(llmc_fuzz_artifact llmc_artifact_seeds)

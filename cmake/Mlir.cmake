# LLVM and MLIR, and the rules for code that includes them.
find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
find_program(LLMC_TABLEGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
include(${CMAKE_CURRENT_LIST_DIR}/StaticLlvm.cmake)

add_library(llmc_mlir INTERFACE)
target_include_directories(llmc_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_link_libraries(llmc_mlir INTERFACE llmc_llvm_libraries fmt::fmt)
# MLIR's headers need inlining, and -O1 gives that at a lower cost to the build than -O2.
target_compile_options(llmc_mlir INTERFACE $<$<CONFIG:Release>:-O1> -Wno-unused-parameter)

add_library(llmc_mlir_headers OBJECT ${PROJECT_SOURCE_DIR}/dialects/Interfaces/Precompiled.cpp)
target_link_libraries(llmc_mlir_headers PUBLIC llmc_mlir)
target_precompile_headers(
  llmc_mlir_headers PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h> <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/Linalg/IR/Linalg.h> <mlir/Dialect/SCF/IR/SCF.h> <mlir/Dialect/Tensor/IR/Tensor.h>
  <mlir/IR/BuiltinOps.h> <mlir/IR/DialectImplementation.h> <mlir/IR/IRMapping.h>
  <mlir/IR/PatternMatch.h> <mlir/Pass/Pass.h> <mlir/Pass/PassManager.h> <llvm/ADT/TypeSwitch.h>
  <fmt/core.h> <filesystem> <map> <span>)

# Every generated header exists before any file that might include it is compiled.
add_custom_target(llmc_generated)

# llmc_tablegen(FILE.td OUTPUT FLAG...): generates OUTPUT beside the .td file's place in the build.
function(llmc_tablegen source output)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  get_filename_component(folder ${path} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(
    OUTPUT ${path}
    COMMAND ${LLMC_TABLEGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR} --write-if-changed
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${path} -d ${path}.d
    DEPENDS ${source}
    DEPFILE ${path}.d)
  string(MAKE_C_IDENTIFIER "generate_${output}" target)
  add_custom_target(${target} DEPENDS ${path})
  add_dependencies(llmc_generated ${target})
endfunction()

function(llmc_use_mlir name)
  target_link_libraries(${name} PUBLIC llmc_mlir)
  target_precompile_headers(${name} REUSE_FROM llmc_mlir_headers)
  add_dependencies(${name} llmc_generated)
endfunction()

# llmc_mlir_library(NAME [RECURSE] [dependency...]): llmc_library, for code that includes MLIR.
function(llmc_mlir_library name)
  llmc_library(${name} ${ARGN})
  llmc_use_mlir(${name})
endfunction()

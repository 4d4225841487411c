# Links LLVM, MLIR and lld statically, so that llmc runs where they are not installed.
# Defines the interface target llmc_llvm_libraries. To use another dialect or pass, add its library.
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

set(LLMC_LLVM_BACK_ENDS ${LLVM_NATIVE_ARCH} NVPTX)
set(LLMC_MLIR_LIBRARIES
    MLIRArithToLLVM MLIRArithTransforms MLIRBuiltinToLLVMIRTranslation MLIRControlFlowToLLVM
    MLIRExecutionEngineUtils MLIRFuncToLLVM MLIRGPUToNVVMTransforms MLIRLinalgDialect
    MLIRLLVMToLLVMIRTranslation MLIRMathToLibm MLIRMathToLLVM MLIRMathTransforms MLIROptLib
    MLIRSCFToControlFlow MLIRTransforms MLIRUBToLLVM)

# The archives of these targets and of all that they depend on. The targets themselves cannot be
# linked, since a distribution's bring in the shared libLLVM.
function(llmc_archives_of result)
  set(pending ${ARGN})
  while(pending)
    list(POP_FRONT pending library)
    if(TARGET "${library}" AND NOT library IN_LIST seen)
      list(APPEND seen ${library})
      get_target_property(type ${library} TYPE)
      if(type STREQUAL "STATIC_LIBRARY")
        get_target_property(archive ${library} LOCATION)
        get_property(dependencies TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
        list(APPEND archives ${archive})
        list(APPEND pending ${dependencies})
      endif()
    endif()
  endwhile()
  set(${result} ${archives} PARENT_SCOPE)
endfunction()

llvm_map_components_to_libnames(components ${LLMC_LLVM_BACK_ENDS} DTLTO FrontendOpenMP IRReader LTO
                                Option Passes)
llmc_archives_of(archives ${LLMC_MLIR_LIBRARIES} lldELF ${components})
list(FILTER archives EXCLUDE REGEX "/libPolly[^/]*$")
list(JOIN archives "," archives)

set(registrations "")
foreach(name IN LISTS LLVM_TARGETS_TO_BUILD)
  if(NOT name IN_LIST LLMC_LLVM_BACK_ENDS)
    foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
      string(APPEND registrations "void LLVMInitialize${name}${part}() {}\n")
    endforeach()
  endif()
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/AbsentLlvmParts.cpp.in AbsentLlvmParts.cpp @ONLY)
add_library(llmc_absent_llvm STATIC ${PROJECT_BINARY_DIR}/AbsentLlvmParts.cpp)
target_include_directories(llmc_absent_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

add_library(llmc_llvm_libraries INTERFACE)
target_link_libraries(
  llmc_llvm_libraries INTERFACE "$<LINK_GROUP:RESCAN,${archives},llmc_absent_llvm>" ZLIB::ZLIB
                                zstd::libzstd_shared Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(llmc_llvm_libraries INTERFACE LINKER:--gc-sections)

# llmc_library(NAME [RECURSE] [dependency...]): a static library of this folder's .cpp files.
function(llmc_library name)
  cmake_parse_arguments(ARG "RECURSE" "" "" ${ARGN})
  if(ARG_RECURSE)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  else()
    file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARG_UNPARSED_ARGUMENTS})
endfunction()

# llmc_optimize_for_size(GLOB...): for this folder's sources that no step or load spends time in. The
# runtime's package has a limit, and holds most of them twice.
function(llmc_optimize_for_size)
  file(GLOB_RECURSE sources ${ARGN})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -Oz)
endfunction()

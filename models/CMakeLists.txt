llmc_library(llmc_models RECURSE llmc_base)
llmc_optimize_for_size(*.cpp)

# The shipped layout maps are built in, each under its file's name.
file(GLOB layouts CONFIGURE_DEPENDS layouts/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${layouts})
foreach(layout ${layouts})
  get_filename_component(name ${layout} NAME_WE)
  file(READ ${layout} json)
  string(APPEND entries "{\"${name}\", R\"json(${json})json\"},\n")
endforeach()
file(CONFIGURE OUTPUT ShippedLayouts.inc @ONLY CONTENT
     "constexpr std::pair<std::string_view, std::string_view> kShippedLayouts[] = {\n@entries@};\n")

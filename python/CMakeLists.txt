# The extension uses the stable ABI of Python 3.10, so one binary serves that and every later version.
if(SKBUILD)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
endif()
if(NOT Python_FOUND)
  message(STATUS "The Python package is left out: it needs Python 3.10 or later, with its headers")
  return()
endif()

set(package_folder ${CMAKE_CURRENT_BINARY_DIR}/tensorkiln)

file(GLOB extension_sources CONFIGURE_DEPENDS native/*.c)
add_library(kiln_python MODULE ${extension_sources})
target_compile_definitions(kiln_python PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(kiln_python PRIVATE kiln_static Python::Module)
target_link_options(kiln_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(kiln_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                                             LIBRARY_OUTPUT_DIRECTORY ${package_folder})

# Links complete the package in the build folder, so PYTHONPATH=build/python needs no installation.
file(GLOB_RECURSE modules RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS tensorkiln/*.py)
foreach(module ${modules})
  get_filename_component(folder ${CMAKE_CURRENT_BINARY_DIR}/${module} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(RELATIVE_PATH relative ${folder} ${CMAKE_CURRENT_SOURCE_DIR}/${module})
  file(CREATE_LINK ${relative} ${CMAKE_CURRENT_BINARY_DIR}/${module} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS kiln_python DESTINATION tensorkiln COMPONENT python)
  # A plugin needs these alone, and links nothing.
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ${SKBUILD_DATA_DIR} COMPONENT python)
  if(TARGET kiln)
    install(TARGETS kiln DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  endif()
endif()

# ONNX Runtime's headers are not part of this project. `make onnxruntime` fetches them into the build folder.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
          HINTS ${PROJECT_BINARY_DIR}/onnxruntime ENV ONNXRUNTIME_ROOT ENV CONDA_PREFIX
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session)
if(ONNXRUNTIME_INCLUDE_DIR AND EXISTS ${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h)
  file(STRINGS ${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h version_line REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" api_version "${version_line}")
endif()
if(NOT api_version GREATER_EQUAL 24)
  unset(ONNXRUNTIME_INCLUDE_DIR CACHE)
  message(STATUS "The ONNX Runtime provider is left out: it needs the headers of ONNX Runtime 1.24 or later")
  return()
endif()

file(GLOB provider_sources CONFIGURE_DEPENDS *.c)
add_library(kiln_onnxruntime MODULE ${provider_sources})
target_include_directories(kiln_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(kiln_onnxruntime PRIVATE kiln_static)
target_link_options(kiln_onnxruntime PRIVATE LINKER:--exclude-libs,ALL)
# It lies in the Python package, where tensorkiln.onnxruntime looks for it.
set_target_properties(kiln_onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/tensorkiln)
if(SKBUILD)
  install(TARGETS kiln_onnxruntime DESTINATION tensorkiln COMPONENT python)
else()
  install(TARGETS kiln_onnxruntime DESTINATION ${CMAKE_INSTALL_LIBDIR} OPTIONAL)
endif()

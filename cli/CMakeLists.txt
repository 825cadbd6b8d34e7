# The command sees include/kiln.h alone. Its image libraries are linked statically where archives are installed: their
# sonames differ between distributions, and the binary should travel.
find_library(JPEG_LIBRARY NAMES libjpeg.a jpeg)
find_library(PNG_LIBRARY NAMES libpng16.a png16 png)
find_library(ZLIB_LIBRARY NAMES libz.a z)
find_package(JPEG)
find_package(PNG)
if(NOT JPEG_FOUND OR NOT PNG_FOUND)
  message(FATAL_ERROR "The kiln command needs libjpeg and libpng. Run ./setup.sh, install libjpeg-dev and libpng-dev, "
                      "or build the library alone with -DKILN_BUILD_COMMAND=OFF.")
endif()

file(GLOB command_sources CONFIGURE_DEPENDS *.c trtexec/*.c)
file(GLOB page_files page/page.*)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/page_files.h)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} "-DFILES=${page_files}" -P ${CMAKE_CURRENT_LIST_DIR}/page/embed.cmake
  DEPENDS ${page_files} page/embed.cmake
  VERBATIM)
add_executable(kiln ${command_sources} ${embedded})
target_include_directories(kiln PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(kiln PRIVATE kiln_static JPEG::JPEG PNG::PNG ZLIB::ZLIB)
set_target_properties(kiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT SKBUILD)
  install(TARGETS kiln)
endif()

# The command writes its own man page and completion scripts, wherever it can run.
if(CMAKE_CROSSCOMPILING)
  return()
endif()
set(shared_folder ${PROJECT_BINARY_DIR}/share)
function(generate file)
  add_custom_command(
    TARGET kiln POST_BUILD
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${shared_folder}/${file} "-DCOMMAND=$<TARGET_FILE:kiln>;${ARGN}"
            -P ${PROJECT_SOURCE_DIR}/cmake/capture.cmake
    VERBATIM)
endfunction()
generate(man/man1/kiln.1 manual)
generate(bash-completion/completions/kiln completion bash)
generate(zsh/site-functions/_kiln completion zsh)
generate(fish/vendor_completions.d/kiln.fish completion fish)
if(SKBUILD)
  install(DIRECTORY ${shared_folder} DESTINATION ${SKBUILD_DATA_DIR} COMPONENT python)
else()
  install(DIRECTORY ${shared_folder}/ TYPE DATA)
endif()

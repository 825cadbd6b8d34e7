# Writes OUTPUT, a C file that defines kiln_kernel_files with the text of FILES.
set(text "#include \"cuda/compiler.h\"\n\nconst kiln_kernel_file kiln_kernel_files[] = {\n")
foreach(path ${FILES})
  get_filename_component(name ${path} NAME)
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND text "    {\"${name}\", \"${bytes}\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${text}    {0},\n};\n")

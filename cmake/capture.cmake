# Writes what COMMAND prints to OUTPUT, and leaves no file if it fails.
execute_process(COMMAND ${COMMAND} OUTPUT_VARIABLE text RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "${COMMAND} failed: ${status}")
endif()
file(WRITE ${OUTPUT} "${text}")

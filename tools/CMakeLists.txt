add_subdirectory(${PROJECT_SOURCE_DIR}/analysis/logs ${PROJECT_BINARY_DIR}/analysis/logs)
add_subdirectory(command)

# With simdfrag's environment active: cmake -B build && cmake --build build && build/blend
cmake_minimum_required(VERSION 3.19)
project(blend CXX)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import simdfrag; print(simdfrag.get_include())"
  OUTPUT_VARIABLE simdfrag_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
find_package(simdfrag 0.1 CONFIG REQUIRED)

# `python -m simdfrag` is the `simdfrag` command.
add_custom_command(
  OUTPUT blend.h
  COMMAND Python::Interpreter -B -m simdfrag export "${PROJECT_SOURCE_DIR}/kernels.py:blend"
          --target scalar -o blend.h
  DEPENDS kernels.py
  VERBATIM)

add_executable(blend main.cpp blend.h)
target_include_directories(blend PRIVATE "${PROJECT_BINARY_DIR}")
target_link_libraries(blend PRIVATE simdfrag::simdfrag m)

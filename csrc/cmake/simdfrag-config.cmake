# For find_package(simdfrag CONFIG), with simdfrag_ROOT set to sf.get_include().
get_filename_component(simdfrag_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)

if(NOT TARGET simdfrag::simdfrag)
  add_library(simdfrag::simdfrag INTERFACE IMPORTED)
  set_target_properties(simdfrag::simdfrag PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${simdfrag_INCLUDE_DIR}"
    INTERFACE_COMPILE_FEATURES cxx_std_17)
endif()

# The version is the Python package's, which holds this folder or, in a checkout, lies beside it.
foreach(package "../.." "../../simdfrag")
  set(path "${CMAKE_CURRENT_LIST_DIR}/${package}/__init__.py")
  if(EXISTS "${path}")
    file(STRINGS "${path}" line REGEX "^__version__ = ")
    string(REGEX MATCH "[0-9]+(\\.[0-9]+)+" PACKAGE_VERSION "${line}")
  endif()
endforeach()

# Before 1.0 a new minor version may break its users, and from then on a new major one.
string(REGEX MATCH "^0\\.[0-9]+|^[0-9]+" series "${PACKAGE_VERSION}")

if(PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE FALSE)
elseif(PACKAGE_FIND_VERSION_RANGE)
  if(PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION_MAX OR
     (PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "INCLUDE" AND
      PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION_MAX))
    set(PACKAGE_VERSION_COMPATIBLE TRUE)
  endif()
elseif(PACKAGE_FIND_VERSION VERSION_GREATER_EQUAL series)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()

if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()

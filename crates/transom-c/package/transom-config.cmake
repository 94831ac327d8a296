# Defines transom::transom, transom::static and, if it is installed, transom::fortran.
if(TARGET transom::transom)
  return()
endif()
get_filename_component(_transom_lib "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)

add_library(transom::transom SHARED IMPORTED)
set_target_properties(transom::transom PROPERTIES
  IMPORTED_LOCATION "${_transom_lib}/libtransom.so.0"
  IMPORTED_SONAME libtransom.so.0
  INTERFACE_INCLUDE_DIRECTORIES "${_transom_lib}/../include")

add_library(transom::static STATIC IMPORTED)
set_target_properties(transom::static PROPERTIES
  IMPORTED_LOCATION "${_transom_lib}/libtransom.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_transom_lib}/../include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m")

if(EXISTS "${_transom_lib}/libtransom_fortran.a")
  add_library(transom::fortran STATIC IMPORTED)
  set_target_properties(transom::fortran PROPERTIES
    IMPORTED_LOCATION "${_transom_lib}/libtransom_fortran.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_transom_lib}/transom"
    INTERFACE_LINK_LIBRARIES transom::transom)
endif()
unset(_transom_lib)

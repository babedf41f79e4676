# For find_package(pmcount). It lies in PREFIX/lib/cmake/pmcount, and the prefix may be moved.
if(NOT TARGET pmcount::pmcount)
    get_filename_component(pmcount_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
    include("${CMAKE_CURRENT_LIST_DIR}/pmcount-targets.cmake")
    pmcount_define_targets("${pmcount_prefix}/include" "${pmcount_prefix}/lib" "${pmcount_prefix}/bin")
endif()

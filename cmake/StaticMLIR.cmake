# Finds MLIR and LLVM 22, under $MLIR_ROOT or where apt puts them, and makes their targets link
# statically.

# LLVM's configuration would look for these, and report each one missing, for parts that we omit.
foreach(package CURL FFI httplib LibEdit LibXml2 ZLIB zstd)
  set(CMAKE_DISABLE_FIND_PACKAGE_${package} ON)
endforeach()

set(root $ENV{MLIR_ROOT})
if(NOT root)
  set(root /usr/lib/llvm-22)
endif()
find_package(MLIR QUIET CONFIG PATHS ${root} NO_DEFAULT_PATH)

if(NOT MLIR_FOUND)
  set(problem "There is no MLIR in ${root}.")
elseif(NOT LLVM_VERSION_MAJOR EQUAL 22)
  set(problem "The MLIR in ${root} is release ${LLVM_PACKAGE_VERSION}.")
elseif(NOT LLVM_ENABLE_RTTI)
  set(problem "The MLIR in ${root} was built without RTTI.")
elseif(NOT "NVPTX" IN_LIST LLVM_TARGETS_TO_BUILD)
  set(problem "The LLVM in ${root} was built without NVPTX.")
endif()
if(problem)
  # Otherwise the next run would keep this MLIR, whatever $MLIR_ROOT says then.
  unset(MLIR_DIR CACHE)
  unset(LLVM_DIR CACHE)
  message(FATAL_ERROR "${problem} tilewright needs MLIR 22 with static libraries, RTTI and NVPTX. "
    "On Debian and Ubuntu, `tools/dev setup` installs it. Elsewhere, install it as "
    "docs/internals/building.md says, and set MLIR_ROOT to its prefix.")
endif()

# Packaged MLIR targets name libLLVM.so. Beside the static libraries it would register every
# command-line option twice, which aborts at import.
foreach(target IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  if(libraries)
    list(REMOVE_ITEM libraries LLVM MLIR "$<LINK_ONLY:LLVM>")
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endforeach()
find_library(TILEWRIGHT_ZLIB libz.a REQUIRED)
find_library(TILEWRIGHT_ZSTD libzstd.a REQUIRED)
set_target_properties(LLVMSupport PROPERTIES
  INTERFACE_LINK_LIBRARIES "rt;dl;m;pthread;${TILEWRIGHT_ZLIB};${TILEWRIGHT_ZSTD};LLVMDemangle")

# Links LLVM's test programs into the build, where lit.cfg.py finds them. Each packager of LLVM has
# its own place for them.
foreach(name FileCheck not)
  find_program(TILEWRIGHT_${name} ${name} REQUIRED
    HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_INSTALL_PREFIX}/libexec/llvm)
  file(CREATE_LINK ${TILEWRIGHT_${name}} ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()

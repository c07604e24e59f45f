set(generated ${PROJECT_BINARY_DIR}/include/tilewright/Dialect)
file(MAKE_DIRECTORY ${generated})
file(GLOB definitions ${PROJECT_SOURCE_DIR}/include/tilewright/Dialect/*.td)

# Generates Tile<part>.h.inc and Tile<part>.cpp.inc.
function(generate part generator source)
  foreach(pair "h;decls" "cpp;defs")
    list(POP_FRONT pair extension kind)
    set(output ${generated}/Tile${part}.${extension}.inc)
    add_custom_command(OUTPUT ${output}
      COMMAND mlir-tblgen --gen-${generator}-${kind} ${ARGN} --write-if-changed -o ${output}
        -I ${PROJECT_SOURCE_DIR}/include "-I$<JOIN:${MLIR_INCLUDE_DIRS},;-I>"
        ${PROJECT_SOURCE_DIR}/include/tilewright/Dialect/${source}
      DEPENDS ${definitions} COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND outputs ${output})
  endforeach()
  set(outputs ${outputs} PARENT_SCOPE)
endfunction()

generate(Dialect dialect MachineOps.td --dialect=tile)
generate(Enums enum MachineOps.td)
generate(Attributes attrdef MachineOps.td --attrdefs-dialect=tile)
generate(Types typedef MachineOps.td --typedefs-dialect=tile)
generate(Interfaces op-interface Interfaces.td)
generate(Ops op MachineOps.td)
add_custom_target(TilewrightGenerated DEPENDS ${outputs})

tilewright_library(Dialect
  SOURCES
    Blocks.cpp
    Dialect.cpp
    Folders.cpp
    LanguageVerifiers.cpp
    LaunchNeeds.cpp
    MachineVerifiers.cpp
    Ops.cpp
    Schedule.cpp
  LINKS
    TilewrightLayout MLIRArithDialect MLIRFuncDialect MLIRMathDialect MLIRSCFDialect LLVMSupport)
tilewright_use_mlir(TilewrightDialect)
target_precompile_headers(TilewrightDialect PRIVATE Precompiled.h)

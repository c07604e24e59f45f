// The `tile` dialect with its types and attributes.

#ifndef TILE_BASE
#define TILE_BASE

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinTypeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "tilewright/Dialect/Interfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::tilewright::tile";
  let summary = "One program of a kernel, written on whole blocks";
  let description = [{
    A kernel is one `func.func` without results. A *block* is a ranked tensor, whose sizes are
    powers of two after `expand-padding`; a scalar is the same in every thread of the program.
    Arithmetic is upstream `arith` and `math` on scalars or on blocks of one shape, and control flow
    is `scf`. Integers are signless and wrap.
  }];
  let dependentDialects = [
    "mlir::arith::ArithDialect", "mlir::func::FuncDialect", "mlir::math::MathDialect",
    "mlir::scf::SCFDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
}

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits> {
  // `test_dialect.py` parses and verifies it, in the place of `EXAMPLE` below.
  code example = ?;
}

defvar kExampleKernel = [{
  !row = tensor<32xf32>
  !integers = tensor<32xi32>
  !matrix = tensor<64x64xf16>
  !sums = tensor<64x64xf32>
  !pointers = tensor<64x64x!tile.ptr<f16>>
  !mask = tensor<64x64xi1>
  #layout = #tile.layout<registers = 569, lanes = [2, 4, 64, 128, 256], warps = [1024, 2048], blocks = []>
  !held = tensor<64x64xf32, #layout>
  !shared = !tile.shared<!matrix, [1, 2, 4, 8, 16, 32, 72, 144, 288, 512, 1024, 2048]>
  !ring = !tile.ring<3, !shared>
  func.func @example(%i: i32, %f: f32, %flag: i1, %p: !tile.ptr<i32>, %row: !row, %index: !integers,
                     %flags: tensor<32xi1>, %matrix: !matrix, %sums: !sums, %pointers: !pointers,
                     %mask: !mask, %held: !held, %shared: !shared) {
    %ring = tile.ring : !ring
    EXAMPLE
    return
  }
}];

def Tile_Pointer : TypeDef<Tile_Dialect, "Pointer"> {
  let mnemonic = "ptr";
  let summary = "an address in global memory";
  let description = [{ `!tile.ptr<f32>`. Bools are stored as `i8`: there is no pointer to `i1`. }];
  let parameters = (ins "mlir::Type":$pointee);
  let assemblyFormat = "`<` $pointee `>`";
}

def Tile_Element : AnyTypeOf<[AnySignlessInteger, AnyFloat, Tile_Pointer]>;
def Tile_Block : StaticShapeTensorOf<[Tile_Element]>;
def Tile_Value : AnyTypeOf<[Tile_Element, Tile_Block]>;
class Tile_ValueOf<Type element> : AnyTypeOf<[element, StaticShapeTensorOf<[element]>]>;
def Tile_Pointers : Tile_ValueOf<Tile_Pointer>;
def Tile_Mask : Tile_ValueOf<I1>;

class Tile_Enum<string name, list<string> cases> : I32EnumAttr<name, name,
    !foreach(i, !range(cases), I32EnumAttrCase<cases[i], i, !tolower(cases[i])>)> {
  let cppNamespace = Tile_Dialect.cppNamespace;
  let genSpecializedAttr = 0;
}
class Tile_EnumAttr<EnumInfo info, string mnemonic> : EnumAttr<Tile_Dialect, info, mnemonic> {
  let assemblyFormat = "`<` $value `>`";
}

// Each is written in lower case, as in `#tile.order<acq_rel>`.
def Tile_Order : Tile_Enum<"Order", ["Relaxed", "Acquire", "Release", "Acq_Rel"]>;
def Tile_Scope : Tile_Enum<"Scope", ["Cta", "Gpu", "Sys"]>;
def Tile_Cache : Tile_Enum<"Cache", ["Default", "Ca", "Cg", "Cs", "Cv", "Wb", "Wt"]>;
def Tile_Eviction : Tile_Enum<"Eviction", ["Normal", "First", "Last"]>;
def Tile_Rounding : Tile_Enum<"Rounding", ["Nearest", "Zero"]>;
def Tile_Precision : Tile_Enum<"Precision", ["Ieee", "Tf32", "Tf32x3", "Bf16x3", "Bf16x6"]>;
def Tile_Update : Tile_Enum<"Update",
    ["Add", "And", "Or", "Xor", "Max", "Min", "UMax", "UMin", "Exchange"]>;
def Tile_Promise
    : Tile_Enum<"Promise", ["Multiple", "Contiguous", "Constant", "NonNegative", "Bounded"]>;

def Tile_OrderAttr : Tile_EnumAttr<Tile_Order, "order">;
def Tile_ScopeAttr : Tile_EnumAttr<Tile_Scope, "scope">;
def Tile_CacheAttr : Tile_EnumAttr<Tile_Cache, "cache">;
def Tile_EvictionAttr : Tile_EnumAttr<Tile_Eviction, "eviction">;
def Tile_RoundingAttr : Tile_EnumAttr<Tile_Rounding, "rounding">;
def Tile_PrecisionAttr : Tile_EnumAttr<Tile_Precision, "precision">;
def Tile_UpdateAttr : Tile_EnumAttr<Tile_Update, "update">;
def Tile_PromiseAttr : Tile_EnumAttr<Tile_Promise, "promise">;

#endif

// The operations that the frontend writes.

#ifndef TILE_LANGUAGE_OPS
#define TILE_LANGUAGE_OPS

include "tilewright/Dialect/TileBase.td"

defvar kFunctional = "operands attr-dict `:` functional-type(operands, results)";

//===--- The grid ---------------------------------------------------------------------------===//

class Tile_GridOp<string mnemonic> : Tile_Op<mnemonic, [Pure]> {
  let arguments = (ins ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<2>]>:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Tile_ProgramIdOp : Tile_GridOp<"program_id"> {
  let summary = "This program's position along one axis of the grid";
  let example = [{ %id = tile.program_id 0 }];
}

def Tile_NumProgramsOp : Tile_GridOp<"num_programs"> {
  let summary = "The grid's size along one axis";
  let example = [{ %count = tile.num_programs 1 }];
}

class Tile_GridDependencyOp<string mnemonic> : Tile_Op<mnemonic, [MemoryEffects<[MemRead, MemWrite]>]> {
  let assemblyFormat = "attr-dict";
}

def Tile_GridWaitOp : Tile_GridDependencyOp<"grid_wait"> {
  let summary = "Waits until the kernels that this one depends on have ended, and their writes show";
  let example = [{ tile.grid_wait }];
}

def Tile_LaunchDependentsOp : Tile_GridDependencyOp<"launch_dependents"> {
  let summary = "Lets the kernels that depend on this one start. It orders no access.";
  let example = [{ tile.launch_dependents }];
}

//===--- Making and reshaping blocks --------------------------------------------------------===//

def Tile_RangeOp : Tile_Op<"range", [Pure]> {
  let summary = "The block 0, 1, 2, ...";
  let results = (outs 1DTensorOf<[I32]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let example = [{ %y = tile.range : !integers }];
}

class Tile_ShapeOp<string mnemonic,
                   list<Trait> traits = [DeclareOpInterfaceMethods<Tile_RearrangingOp>]>
    : Tile_Op<mnemonic, traits # [Pure, SameOperandsAndResultElementType]> {
  let arguments = (ins Tile_Block:$source);
  let results = (outs Tile_Block:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Tile_SplatOp : Tile_ShapeOp<"splat", []> {
  let summary = "A block with one scalar in every element";
  let arguments = (ins Tile_Element:$source);
  let hasVerifier = 0;
  let example = [{ %y = tile.splat %f : f32 -> !row }];
}

def Tile_BroadcastOp : Tile_ShapeOp<"broadcast"> {
  let summary = "Repeats axes of size 1; the rank stays";
  let example = [{
    %line = tile.reshape %row : !row -> tensor<1x32xf32>
    %y = tile.broadcast %line : tensor<1x32xf32> -> tensor<4x32xf32>
  }];
}

def Tile_SampleOp : Tile_ShapeOp<"sample"> {
  let summary = "Every n-th element of a formula along each axis, from the first; the rank stays";
  let example = [{ %y = tile.sample %index : !integers -> tensor<4xi32> }];
}

def Tile_ReshapeOp : Tile_ShapeOp<"reshape"> {
  let summary = "The same elements, in row-major order, under another shape";
  let example = [{ %y = tile.reshape %row : !row -> tensor<4x8xf32> }];
}

def Tile_ResizeOp : Tile_ShapeOp<"resize", []> {
  let summary = "Cuts or extends each axis at its end; new elements are arbitrary";
  let description = [{
    The old and the new size round up to the same power of two, so no element moves.
  }];
  let hasFolder = 0;
  let example = [{ %y = tile.resize %row : !row -> tensor<24xf32> }];
}

def Tile_TransposeOp : Tile_ShapeOp<"transpose"> {
  let summary = "Permutes the axes: the result's axis `i` is the source's axis `order[i]`";
  let arguments = (ins Tile_Block:$source, DenseI32ArrayAttr:$order);
  let assemblyFormat = "$source $order attr-dict `:` type($source) `->` type($result)";
  let example = [{ %y = tile.transpose %matrix [1, 0] : !matrix -> !matrix }];
}

def Tile_JoinOp : Tile_Op<"join", [Pure, SameTypeOperands, SameOperandsAndResultElementType]> {
  let summary = "Stacks two blocks along a new last axis of size 2";
  let arguments = (ins Tile_Block:$first, Tile_Block:$second);
  let results = (outs Tile_Block:$result);
  let assemblyFormat = "$first `,` $second attr-dict `:` type($first) `->` type($result)";
  let hasVerifier = 1;
  let example = [{ %y = tile.join %row, %row : !row -> tensor<32x2xf32> }];
}

def Tile_SplitOp : Tile_Op<"split",
    [Pure, AllTypesMatch<["first", "second"]>, SameOperandsAndResultElementType]> {
  let summary = "The inverse of `join`; the source has two axes or more";
  let arguments = (ins Tile_Block:$source);
  let results = (outs Tile_Block:$first, Tile_Block:$second);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($first)";
  let hasVerifier = 1;
  let example = [{
    %pairs = tile.reshape %row : !row -> tensor<16x2xf32>
    %even, %odd = tile.split %pairs : tensor<16x2xf32> -> tensor<16xf32>
  }];
}

def Tile_GatherOp : Tile_Op<"gather", [Pure]> {
  let summary = "Picks elements along one axis";
  let description = [{
    `result[.., i, ..] = source[.., indices[.., i, ..], ..]`. The two shapes differ only along
    `axis`. An index out of range is taken modulo the axis's padded size.
  }];
  let arguments = (ins Tile_Block:$source, StaticShapeTensorOf<[I32]>:$indices, I32Attr:$axis);
  let results = (outs Tile_Block:$result);
  let assemblyFormat = kFunctional;
  let hasVerifier = 1;
  let example = [{ %y = tile.gather %row, %index {axis = 0 : i32} : (!row, !integers) -> !row }];
}

//===--- Element by element -----------------------------------------------------------------===//

class Tile_ElementwiseOp<string mnemonic, list<Trait> traits = [Pure]>
    : Tile_Op<mnemonic, traits # [Elementwise]> {
  let assemblyFormat = kFunctional;
}

def Tile_AddPointerOp : Tile_ElementwiseOp<"addptr", [Pure, AllTypesMatch<["base", "result"]>]> {
  let summary = "Moves pointers by a signed number of elements";
  let arguments = (ins Tile_Pointers:$base, Tile_ValueOf<AnyTypeOf<[I32, I64]>>:$offset);
  let results = (outs Tile_Pointers:$result);
  let assemblyFormat = "$base `,` $offset attr-dict `:` type($base) `,` type($offset)";
  let hasFolder = 1;
  let example = [{ %q = tile.addptr %p, %i : !tile.ptr<i32>, i32 }];
}

def Tile_CastPointerOp : Tile_ElementwiseOp<"cast_pointer"> {
  let summary = "The same address as another pointer type, or to or from `i64`";
  let arguments = (ins Tile_ValueOf<AnyTypeOf<[Tile_Pointer, I64]>>:$source);
  let results = (outs Tile_ValueOf<AnyTypeOf<[Tile_Pointer, I64]>>:$result);
  let example = [{ %address = tile.cast_pointer %p : (!tile.ptr<i32>) -> i64 }];
}

def Tile_CastFloatOp : Tile_ElementwiseOp<"cast_float"> {
  let summary = "Converts between any two float types, rounding once";
  let description = [{
    The types are `f64`, `f32`, `f16`, `bf16`, `f8E4M3FN` and `f8E5M2`. A cast to 8 bits saturates
    at the largest finite value. The 8-bit types take no other arithmetic than this, `select` and
    `bitcast`.
  }];
  let arguments = (ins Tile_ValueOf<AnyFloat>:$source,
                       DefaultValuedAttr<Tile_RoundingAttr, "Rounding::Nearest">:$rounding);
  let results = (outs Tile_ValueOf<AnyFloat>:$result);
  let example = [{ %y = tile.cast_float %f : (f32) -> f8E4M3FN }];
}

def Tile_MulHighOp : Tile_ElementwiseOp<"mul_high", [Pure, SameOperandsAndResultType]> {
  let summary = "The upper half of the unsigned product";
  let arguments = (ins Tile_ValueOf<AnyTypeOf<[I32, I64]>>:$lhs,
                       Tile_ValueOf<AnyTypeOf<[I32, I64]>>:$rhs);
  let results = (outs Tile_ValueOf<AnyTypeOf<[I32, I64]>>:$result);
  let example = [{ %y = tile.mul_high %i, %i : (i32, i32) -> i32 }];
}

def Tile_LibdeviceOp : Tile_ElementwiseOp<"libdevice"> {
  let summary = "Calls a function of NVIDIA's libdevice, such as `__nv_tanhf`";
  let description = [{
    `math` operations and `arith.divf` on `f32` are the fast approximations that the language
    specifies. Their correctly rounded forms are `__nv_fdiv_rn` and `__nv_fsqrt_rn`.
  }];
  let arguments = (ins Variadic<Tile_Value>:$arguments, StrAttr:$symbol);
  let results = (outs Tile_Value:$result);
  let example = [{ %y = tile.libdevice %row {symbol = "__nv_tanhf"} : (!row) -> !row }];
}

def Tile_InlineAsmOp : Tile_Op<"inline_asm", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Applies the user's PTX to `pack` elements at a time";
  let description = [{
    Operands and results are all scalars or all blocks of one shape. Elements narrower than 32
    bits are packed into 32-bit registers. `constraints` is an LLVM constraint string. The elements
    of a pack differ in the index bits `neighbours`, the fastest first, and otherwise in any.
  }];
  let arguments = (ins Variadic<Tile_Value>:$arguments, StrAttr:$text, StrAttr:$constraints,
                       I32Attr:$pack, UnitAttr:$pure,
                       DefaultValuedAttr<DenseI32ArrayAttr, "{}">:$neighbours);
  let results = (outs Variadic<Tile_Value>:$results);
  let assemblyFormat = kFunctional;
  let extraClassDeclaration = [{
    /// Whether the text has an address operand or a call.
    bool mayAccessMemory();
    /// Whether it has one in an instruction other than a load or a prefetch.
    bool mayWriteMemory();
  }];
  let example = [{
    %y = tile.inline_asm %i {text = "brev.b32 $0, $1;", constraints = "=r,r", pack = 1 : i32, pure}
        : (i32) -> i32
  }];
}

def Tile_PromiseOp : Tile_ElementwiseOp<"promise", [Pure, SameOperandsAndResultType]> {
  let summary = "The source, with the user's `multiple_of`, `max_contiguous` or `max_constancy`";
  let description = [{
    `amounts` has one entry for each axis, or one for a scalar. `contiguous` and `constant` speak
    of aligned groups of that many elements. `multiple` speaks of the first element of each
    contiguous run, in bytes for pointers. Kernels overstate these, so they only widen accesses.
    `nonnegative` comes from an `assume`, ignores its amounts, and is believed. So is `bounded`,
    which says that the launcher has tested the scalar as a proviso would.
  }];
  let arguments = (ins Tile_Value:$source, Tile_PromiseAttr:$kind, DenseI64ArrayAttr:$amounts);
  let results = (outs Tile_Value:$result);
  let example = [{
    %y = tile.promise %i {kind = #tile.promise<multiple>, amounts = array<i64: 16>} : (i32) -> i32
  }];
}

//===--- Global memory ----------------------------------------------------------------------===//
// Operands are all scalars or all blocks of one shape. A program's accesses take effect in its
// order, and each element is stored or updated once, however many threads hold it.

def Tile_WindowOp : Tile_Op<"window", [Pure, SameVariadicOperandSize]> {
  let summary = "The pointers and the mask of a block pointer's or a tensor descriptor's access";
  let description = [{
    The tensor at `base` has an extent and a stride, in elements, for each axis. A scalar in `starts`
    is the block's first index along its axis, and a block there lists all the indices. The mask is
    false outside the extents of the axes in `checked`. `alignment` is the user's promise, in bytes,
    for the base and for all strides but the last.
  }];
  let arguments = (ins Tile_Pointer:$base, Variadic<AnyTypeOf<[I32, I64]>>:$extents,
                       Variadic<I64>:$strides, Variadic<Tile_ValueOf<AnyTypeOf<[I32, I64]>>>:$starts,
                       DenseI32ArrayAttr:$checked, OptionalAttr<I32Attr>:$alignment);
  let results = (outs StaticShapeTensorOf<[Tile_Pointer]>:$pointers,
                      StaticShapeTensorOf<[I1]>:$mask);
  let assemblyFormat = [{
    $base `extents` `[` $extents `]` `strides` `[` $strides `]` `at` `[` $starts `]` attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let example = [{
    %one = arith.constant 1 : i64
    %at, %inside = tile.window %p extents [%i] strides [%one] at [%i] {checked = array<i32: 0>}
        : (!tile.ptr<i32>, i32, i64, i32) -> (tensor<32x!tile.ptr<i32>>, tensor<32xi1>)
  }];
}

def Tile_LoadOp : Tile_Op<"load",
    [Tile_GlobalAccessOp, Elementwise, AllTypesMatch<["other", "result"]>,
     DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "`mask ? *pointer : other`";
  let extraClassDeclaration = kReads;
  let arguments = (ins Tile_Pointers:$pointer, Tile_Mask:$mask, Tile_Value:$other,
                       DefaultValuedAttr<Tile_CacheAttr, "Cache::Default">:$cache,
                       DefaultValuedAttr<Tile_EvictionAttr, "Eviction::Normal">:$eviction,
                       UnitAttr:$isVolatile);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $pointer `,` $mask `,` $other attr-dict `:` type($pointer)
    custom<AccessTypes>(ref(type($pointer)), type($mask), type($other))
  }];
  let example = [{ %y = tile.load %pointers, %mask, %matrix : !pointers }];
}

def Tile_StoreOp : Tile_Op<"store",
    [Tile_GlobalAccessOp, SameOperandsShape, MemoryEffects<[MemWrite]>]> {
  let summary = "`if (mask) *pointer = value`";
  let extraClassDeclaration = kWrites;
  let arguments = (ins Tile_Pointers:$pointer, Tile_Mask:$mask, Tile_Value:$value,
                       DefaultValuedAttr<Tile_CacheAttr, "Cache::Default">:$cache,
                       DefaultValuedAttr<Tile_EvictionAttr, "Eviction::Normal">:$eviction);
  let assemblyFormat = [{
    $pointer `,` $mask `,` $value attr-dict `:` type($pointer)
    custom<AccessTypes>(ref(type($pointer)), type($mask), type($value))
  }];
  let example = [{ tile.store %pointers, %mask, %matrix : !pointers }];
}

def Tile_AtomicUpdateOp : Tile_Op<"atomic_update",
    [Tile_GlobalAccessOp, Tile_AtomicOp, Elementwise, AllTypesMatch<["value", "result"]>,
     MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Updates memory atomically and gives the old value, or zero where masked off";
  let description = [{ Floats take `add` and `exchange`, and those of 16 bits `max` and `min`. }];
  let extraClassDeclaration = !strconcat(kReads, kWrites);
  let arguments = (ins Tile_Pointers:$pointer, Tile_Mask:$mask, Tile_Value:$value,
                       Tile_UpdateAttr:$update, Tile_OrderAttr:$order, Tile_ScopeAttr:$scope);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = kFunctional;
  let example = [{
    %old = tile.atomic_update %p, %flag, %i
        {update = #tile.update<add>, order = #tile.order<acq_rel>, scope = #tile.scope<gpu>}
        : (!tile.ptr<i32>, i1, i32) -> i32
  }];
}

def Tile_AtomicCasOp : Tile_Op<"atomic_cas",
    [Tile_GlobalAccessOp, Tile_AtomicOp, Elementwise, AllTypesMatch<["expected", "value", "result"]>,
     MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Stores `value` where memory has the bits of `expected`, and gives the old value";
  let extraClassDeclaration =
      !strconcat(kReads, kWrites, [{ static mlir::Value getMask() { return {}; } }]);
  let arguments = (ins Tile_Pointers:$pointer, Tile_Value:$expected, Tile_Value:$value,
                       Tile_OrderAttr:$order, Tile_ScopeAttr:$scope);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = kFunctional;
  let example = [{
    %old = tile.atomic_cas %p, %i, %i {order = #tile.order<acq_rel>, scope = #tile.scope<gpu>}
        : (!tile.ptr<i32>, i32, i32) -> i32
  }];
}

def Tile_AtomicLoadOp : Tile_Op<"atomic_load",
    [Tile_GlobalAccessOp, Tile_AtomicOp, Elementwise, MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Reads memory that other programs may be writing, and gives zero where masked off";
  let description = [{ Its write effect keeps it from being merged, moved or dropped. }];
  let extraClassDeclaration = kReads;
  let arguments = (ins Tile_Pointers:$pointer, Tile_Mask:$mask, Tile_OrderAttr:$order,
                       Tile_ScopeAttr:$scope);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = kFunctional;
  let example = [{
    %y = tile.atomic_load %p, %flag {order = #tile.order<acquire>, scope = #tile.scope<gpu>}
        : (!tile.ptr<i32>, i1) -> i32
  }];
}

def Tile_AtomicPollOp : Tile_Op<"atomic_poll",
    [Tile_GlobalAccessOp, Tile_AtomicOp, Elementwise, AllTypesMatch<["expected", "result"]>,
     MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Repeats an `atomic_load` until it gives `expected`, and gives the last value read";
  let description = [{
    It also stops once `timeout` nanoseconds, an unsigned `i64`, have passed since the operation
    began. Only the thread that owns an element waits for it.
  }];
  let extraClassDeclaration = kReads;
  let arguments = (ins Tile_Pointers:$pointer, Tile_Mask:$mask, Tile_Value:$expected,
                       Optional<Tile_Value>:$timeout, Tile_OrderAttr:$order, Tile_ScopeAttr:$scope);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = kFunctional;
  let example = [{
    %y = tile.atomic_poll %p, %flag, %i {order = #tile.order<acquire>, scope = #tile.scope<gpu>}
        : (!tile.ptr<i32>, i1, i32) -> i32
  }];
}

def Tile_AtomicStoreOp : Tile_Op<"atomic_store",
    [Tile_GlobalAccessOp, Tile_AtomicOp, SameOperandsShape, MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Writes memory that other programs may be reading or writing";
  let extraClassDeclaration = kWrites;
  let arguments = (ins Tile_Pointers:$pointer, Tile_Mask:$mask, Tile_Value:$value,
                       Tile_OrderAttr:$order, Tile_ScopeAttr:$scope);
  let assemblyFormat = kFunctional;
  let example = [{
    tile.atomic_store %p, %flag, %i {order = #tile.order<release>, scope = #tile.scope<gpu>}
        : (!tile.ptr<i32>, i1, i32) -> ()
  }];
}

def Tile_BarrierOp : Tile_Op<"barrier", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Waits for all the threads that compute this program, and orders their accesses";
  let assemblyFormat = "attr-dict";
  let example = [{ tile.barrier }];
}

//===--- Across elements --------------------------------------------------------------------===//

class Tile_Combining<string mnemonic> : Tile_Op<mnemonic,
    [Tile_CombiningOp, RecursiveMemoryEffects, SameOperandsShape,
     SingleBlockImplicitTerminator<"YieldOp">]> {
  let results = (outs Variadic<Tile_Value>:$results);
  let regions = (region SizedRegion<1>:$combiner);
  let assemblyFormat = kFunctional # " $combiner";
  let hasRegionVerifier = 1;
  code declarations = [{
    /// The combiner's only operation, if its operands may trade places without changing a bit.
    mlir::Operation *getSymmetricOperation();
  }];
  let extraClassDeclaration = declarations;
  let extraClassDefinition = [{
    mlir::Operation *$cppClass::getSymmetricOperation() {
      return symmetricOperationOf(getCombiner().front());
    }
  }];
}

def Tile_ReduceOp : Tile_Combining<"reduce"> {
  let summary = "Combines the elements along one axis, which goes away";
  let description = [{
    The combiner takes one scalar of each source, then another of each, and yields one of each.
    It is associative and commutative, and may use scalars from outside. Sources with one axis
    give scalars.

    Where rounding could tell, the order is fixed: the upper half of the axis is combined with the
    lower, element by element, until one is left. So the bits do not depend on the layout, nor on a
    rotation of the axis. In a cluster, each thread block does this to its own part first.
    `anyOrder` lifts the rule.
  }];
  let arguments = (ins Variadic<Tile_Block>:$sources, I32Attr:$axis, UnitAttr:$anyOrder);
  let extraClassDeclaration = declarations # "bool hasFixedOrder();";
  let example = [{
    %total = tile.reduce %row {axis = 0 : i32} : (!row) -> f32 {
    ^bb0(%a: f32, %b: f32):
      %sum = arith.addf %a, %b : f32
      tile.yield %sum : f32
    }
  }];
}

def Tile_ScanOp : Tile_Combining<"scan"> {
  let summary = "The inclusive prefixes along one axis";
  let description = [{
    The combiner is like `reduce`'s but need not commute: its first operands are those that come
    earlier in the scan, which starts at the far end when `reverse` is set. The order is that of
    Blelloch's scan in every layout: totals of pairs, of pairs of pairs and so on, and back down.
  }];
  let arguments = (ins Variadic<Tile_Block>:$sources, I32Attr:$axis, UnitAttr:$reverse);
  let example = [{
    %totals = tile.scan %row {axis = 0 : i32} : (!row) -> !row {
    ^bb0(%a: f32, %b: f32):
      %sum = arith.addf %a, %b : f32
      tile.yield %sum : f32
    }
  }];
}

def Tile_MapOp : Tile_Op<"map",
    [RecursiveMemoryEffects, Elementwise, SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs scalar code, which may branch, on each element";
  let arguments = (ins Variadic<Tile_Block>:$sources);
  let results = (outs Variadic<Tile_Block>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = kFunctional # " $body";
  let example = [{
    %y = tile.map %row : (!row) -> !row {
    ^bb0(%a: f32):
      %square = arith.mulf %a, %a : f32
      tile.yield %square : f32
    }
  }];
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends the region of a `tile` operation";
  let arguments = (ins Variadic<Tile_Element>:$values);
  let builders = [OpBuilder<(ins), [{}]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let example = [{
    %y = tile.map %row : (!row) -> !row {
    ^bb0(%a: f32):
      tile.yield %f : f32
    }
  }];
}

def Tile_HistogramOp : Tile_Op<"histogram", [Pure, SameOperandsShape]> {
  let summary = "Counts the unmasked elements equal to 0, 1, 2, ...; other values count nowhere";
  let arguments = (ins 1DTensorOf<[I32]>:$source, 1DTensorOf<[I1]>:$mask);
  let results = (outs 1DTensorOf<[I32]>:$result);
  let assemblyFormat = kFunctional;
  let example = [{
    %counts = tile.histogram %index, %flags : (!integers, tensor<32xi1>) -> tensor<8xi32>
  }];
}

def Tile_DotOp : Tile_Op<"dot", [Tile_ProductOp, Pure, AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "`a @ b + accumulator`";
  let description = [{
    The operands are matrices, and any axes before their last two are batches. `a` and `b` have one
    element type, except that the 8-bit floats may mix. The accumulator is `i32` for `i8`, `f64`
    for `f64` and otherwise `f32`. Any sizes are legal. `precision` matters only to `f32` operands,
    and `expand-dots` turns those that end in `x3` or `x6` into that many narrower dots.

    Tensor cores may add products of 8-bit floats with fewer bits than `f32` has. With
    `impreciseTerms`, such a sum starts from zero, has at most that many terms, and is then added
    to the accumulator in `f32`.
  }];
  let arguments = (ins Tile_Block:$a, Tile_Block:$b, Tile_Block:$accumulator,
                       DefaultValuedAttr<Tile_PrecisionAttr, "Precision::Ieee">:$precision,
                       OptionalAttr<I32Attr>:$impreciseTerms);
  let results = (outs Tile_Block:$result);
  let assemblyFormat = kFunctional;
  let hasVerifier = 1;
  let example = [{ %y = tile.dot %matrix, %matrix, %sums : (!matrix, !matrix, !sums) -> !sums }];
}

def Tile_ScaledDotOp : Tile_Op<"scaled_dot",
    [Tile_ProductOp, Pure, AttrSizedOperandSegments, AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "A `dot` of operands in the Open Compute Project's microscaling formats";
  let description = [{
    An operand holds floats of 8 or 16 bits, or as `i8` two of e2m1, the first in the low bits. Such
    pairs lie along K, or with `packs...Across` along the other axis.

    The last axis of a scale is K, in `b`'s too. An `i8` scale is an exponent for 32 elements, of
    which 255 means NaN unless `fastMath`. An `f8E4M3FN` scale is a factor for 16. Scaled elements
    are rounded to `f16` if either operand has that type, and otherwise to `bf16`.
  }];
  let arguments = (ins Tile_Block:$a, Tile_Block:$b, StaticShapeTensorOf<[F32]>:$accumulator,
                       Optional<StaticShapeTensorOf<[I8, F8E4M3FN]>>:$aScale,
                       Optional<StaticShapeTensorOf<[I8, F8E4M3FN]>>:$bScale,
                       UnitAttr:$packsAAcross, UnitAttr:$packsBAcross, UnitAttr:$fastMath);
  let results = (outs Tile_Block:$result);
  let assemblyFormat = [{
    $a (`by` $aScale^)? `,` $b (`by` $bScale^)? `,` $accumulator attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let example = [{
    %exponents = arith.constant dense<127> : tensor<64x2xi8>
    %y = tile.scaled_dot %matrix by %exponents, %matrix, %sums
        : (!matrix, !matrix, !sums, tensor<64x2xi8>) -> !sums
  }];
}

//===--- Debugging --------------------------------------------------------------------------===//

def Tile_PrintOp : Tile_Op<"print", [MemoryEffects<[MemWrite]>]> {
  let summary = "Prints one line for each element of each value, or just the prefix";
  let description = [{
    `isSigned` has one entry for each value. The prefix is plain text. `conversion` is one of C's,
    such as `%.2f`, and takes the place of that which the elements' type would get.
  }];
  let arguments = (ins Variadic<Tile_Value>:$values, StrAttr:$prefix, DenseBoolArrayAttr:$isSigned,
                       UnitAttr:$hex, OptionalAttr<StrAttr>:$conversion);
  let assemblyFormat = "$prefix attr-dict ($values^ `:` type($values))?";
  let example = [{ tile.print "i" {isSigned = array<i1: true>} %i : i32 }];
}

def Tile_PrintfOp : Tile_Op<"printf", [MemoryEffects<[MemWrite]>]> {
  let summary = "Calls C's `printf` once for the program";
  let description = [{ A bool is passed as the string "True" or "False". }];
  let arguments = (ins Variadic<AnyTypeOf<[I1, I64, F64]>>:$values, StrAttr:$format);
  let assemblyFormat = "$format attr-dict ($values^ `:` type($values))?";
  let example = [{ tile.printf "done: %s" %flag : i1 }];
}

def Tile_CallHostOp : Tile_Op<"call_host", [MemoryEffects<[MemWrite]>]> {
  let summary = "On the simulator, stops the program while the host looks at whole values";
  let description = [{ `number` tells the host which call this is. A GPU does nothing. }];
  let arguments = (ins Variadic<Tile_Value>:$values, I32Attr:$number);
  let assemblyFormat = "$number attr-dict ($values^ `:` type($values))?";
  let example = [{ tile.call_host 0 %flags : tensor<32xi1> }];
}

def Tile_AssertOp : Tile_Op<"assert", [MemoryEffects<[MemWrite]>]> {
  let summary = "Stops the kernel with a message if any element is false";
  let arguments = (ins Tile_Mask:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict `:` type($condition)";
  let example = [{ tile.assert %flags, "out of range" : tensor<32xi1> }];
}

def Tile_AssumeOp : Tile_Op<"assume", [MemoryEffects<[MemWrite]>]> {
  let summary = "The user's promise that a condition holds, which only a checked build tests";
  let arguments = (ins Tile_Mask:$condition);
  let assemblyFormat = "$condition attr-dict `:` type($condition)";
  let example = [{ tile.assume %flag : i1 }];
}

#endif

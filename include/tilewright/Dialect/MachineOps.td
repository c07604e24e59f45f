// The types and operations that planning adds: layouts, shared memory and asynchrony.

#ifndef TILE_MACHINE_OPS
#define TILE_MACHINE_OPS

include "tilewright/Dialect/LanguageOps.td"

class Tile_MachineOp<string mnemonic, list<Trait> traits = []> : Tile_Op<mnemonic, traits> {
  let assemblyFormat = kFunctional;
  let hasVerifier = 1;
}

//===--- The schedule -----------------------------------------------------------------------===//

class Tile_PlainAttr<string name, string text> : AttrDef<Tile_Dialect, name> {
  let mnemonic = text;
  let parameters = (ins AttrParameter<"tilewright::tile::" # name, "",
                                      "const tilewright::tile::" # name # " &">:$value);
  let hasCustomAssemblyFormat = 1;
}

def Tile_ScheduleAttr : Tile_PlainAttr<"Schedule", "schedule"> {
  let summary = "how a kernel's programs are laid on the machine";
  let description = [{
    `#tile.schedule<warps = 8, producer, persistent>`. Fields that have their defaults are left out.
  }];
}

def Tile_LaunchNeedsAttr : Tile_PlainAttr<"LaunchNeeds", "launch"> {
  let summary = "what the launcher works out for a kernel";
  let description = [{
    `#tile.launch<condition(mul(arg(3), 2), 1, 4096, 16)>`: a list of `tensor_map(base, element
    kind, element bytes, [extents], [strides], [box], swizzle bytes)`, `condition(value, least,
    most, divisor)` and `workspace(value)`. Tensor maps are numbered in this order.
  }];
}

//===--- Layouts ----------------------------------------------------------------------------===//

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "the encoding of a block that is held in registers";
  let description = [{
    `#tile.layout<registers = 3, lanes = [4, 8, 16, 32, 64], warps = [128, 0], blocks = []>`.
    After planning, a block without a layout is a *formula*: index arithmetic that no thread holds,
    and that is worked out wherever its elements are needed.
  }];
  let parameters = (ins AttrParameter<"tilewright::Layout", "", "const tilewright::Layout &">:$layout);
  let hasCustomAssemblyFormat = 1;
}

def Tile_ConvertOp : Tile_MachineOp<"convert",
    [Pure, SameOperandsAndResultShape, SameOperandsAndResultElementType]> {
  let summary = "The same block in another layout; the source may be a formula";
  let arguments = (ins Tile_Block:$source);
  let results = (outs Tile_Block:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let example = [{ %y = tile.convert %sums : !sums -> !held }];
}

//===--- Streaming --------------------------------------------------------------------------===//

def Tile_CycleOp : Tile_MachineOp<"cycle", [Pure, Elementwise, SameOperandsAndResultType]> {
  let summary = "The source modulo `period`, a power of two";
  let description = [{
    The source counts up by one along its last axis, from a number above `-seam` and at most zero.
  }];
  let arguments = (ins StaticShapeTensorOf<[I32]>:$source, I32Attr:$period, I32Attr:$seam);
  let results = (outs StaticShapeTensorOf<[I32]>:$result);
  let example = [{
    %y = tile.cycle %index {period = 32 : i32, seam = 8 : i32} : (!integers) -> !integers
  }];
}

def Tile_WrapNegativeOp : Tile_MachineOp<"wrap_negative",
    [Pure, AllTypesMatch<["index", "modulus", "result"]>]> {
  let summary = "`index < 0 ? index % modulus : index`";
  let description = [{
    `index` counts up by one from the scalar `first`, so one test of that tells whether the result
    is just the index.
  }];
  let arguments = (ins StaticShapeTensorOf<[I32, I64]>:$index,
                       StaticShapeTensorOf<[I32, I64]>:$modulus, AnyTypeOf<[I32, I64]>:$first);
  let results = (outs StaticShapeTensorOf<[I32, I64]>:$result);
  let example = [{
    %y = tile.wrap_negative %index, %index, %i : (!integers, !integers, i32) -> !integers
  }];
}

def Tile_GuessOp : Tile_MachineOp<"guess", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "A scalar that is a multiple of `multiple` wherever the proviso on `test` holds";
  let description = [{ Pointers count bytes. Nothing is wrong, only slow, where the guess fails. }];
  let arguments = (ins AnyTypeOf<[I32, I64, Tile_Pointer]>:$source, I32:$test, I32Attr:$multiple);
  let results = (outs AnyTypeOf<[I32, I64, Tile_Pointer]>:$result);
  let example = [{ %y = tile.guess %i, %i {multiple = 8 : i32} : (i32, i32) -> i32 }];
}

def Tile_LookupOp : Tile_MachineOp<"lookup", [Pure, Elementwise, AllTypesMatch<["other", "result"]>]> {
  let summary = "A `load` as a formula: each element is read where and when it is needed";
  let description = [{ The memory must not change until then. }];
  let arguments = (ins StaticShapeTensorOf<[Tile_Pointer]>:$pointer, StaticShapeTensorOf<[I1]>:$mask,
                       Tile_Block:$other);
  let results = (outs Tile_Block:$result);
  let example = [{ %y = tile.lookup %pointers, %mask, %matrix : (!pointers, !mask, !matrix) -> !matrix }];
}

def Tile_PrefetchOp : Tile_MachineOp<"prefetch", [SameOperandsShape, MemoryEffects<[MemWrite]>]> {
  let summary = "Asks the L2 cache for what the formulas `pointer` and `mask` would load";
  let arguments = (ins Tile_Pointers:$pointer, Tile_Mask:$mask);
  let example = [{ tile.prefetch %pointers, %mask : (!pointers, !mask) -> () }];
}

def Tile_CacheRowOp : Tile_MachineOp<"cache_row", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Starts to copy the first `bytes` of a row to shared memory, as far as they fit";
  let description = [{
    The copy lies `distance` bytes after the row, as generic addresses count. It arrives in parts of
    `chunk` bytes, each of which every thread must await, in order. Of what is past `capacity`, the
    L2 cache is asked for `prefetched` bytes, and is then told to evict the copied part first.
  }];
  let arguments = (ins Tile_Pointer:$row, I32:$bytes, I32Attr:$capacity, I32Attr:$chunk,
                       I32Attr:$prefetched);
  let results = (outs I64:$distance, I32:$phase);
  let example = [{
    %distance, %phase = tile.cache_row %p, %i {capacity = 512 : i32, chunk = 256 : i32,
        prefetched = 0 : i32} : (!tile.ptr<i32>, i32) -> (i64, i32)
  }];
}

def Tile_AwaitRowOp : Tile_MachineOp<"await_row", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Waits for the chunk of a `cache_row` that holds byte number `position`, if any does";
  let arguments = (ins I32:$phase, I32:$position);
  let example = [{
    %distance, %phase = tile.cache_row %p, %i {capacity = 512 : i32, chunk = 256 : i32,
        prefetched = 0 : i32} : (!tile.ptr<i32>, i32) -> (i64, i32)
    tile.await_row %phase, %i : (i32, i32) -> ()
  }];
}

def Tile_LoadCachedOp : Tile_MachineOp<"load_cached",
    [Tile_GlobalAccessOp, AllTypesMatch<["other", "result"]>, MemoryEffects<[MemRead]>]> {
  let summary = "A `load` from `distance` bytes further on: that of a `cache_row`, or zero";
  let extraClassDeclaration = kReads;
  let arguments = (ins Tile_Pointers:$pointer, Tile_Mask:$mask, Tile_Block:$other, I64:$distance);
  let results = (outs Tile_Block:$result);
  let example = [{
    %zero = arith.constant 0 : i64
    %y = tile.load_cached %pointers, %mask, %matrix, %zero
        : (!pointers, !mask, !matrix, i64) -> !matrix
  }];
}

//===--- Shared memory ----------------------------------------------------------------------===//

def Tile_Shared : TypeDef<Tile_Dialect, "Shared"> {
  let mnemonic = "shared";
  let summary = "a block in shared memory";
  let description = [{
    `!tile.shared<tensor<2x4xf32>, [1, 2, 5]>`: the list gives each index bit's offset in elements.
  }];
  let parameters = (ins
      "mlir::RankedTensorType":$block,
      TypeParameter<"tilewright::LinearMap", "", "const tilewright::LinearMap &">:$offsets);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{ unsigned getBytes() const; }];
}

def Tile_ToSharedOp : Tile_MachineOp<"to_shared", [Pure]> {
  let summary = "Writes a block to shared memory, which stays its own until its last use";
  let arguments = (ins Tile_Block:$source);
  let results = (outs Tile_Shared:$result);
  let example = [{ %y = tile.to_shared %matrix : (!matrix) -> !shared }];
}

def Tile_FromSharedOp : Tile_MachineOp<"from_shared", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads a block from shared memory into registers";
  let arguments = (ins Tile_Shared:$source);
  let results = (outs Tile_Block:$result);
  let example = [{ %y = tile.from_shared %shared : (!shared) -> !matrix }];
}

def Tile_ViewOp : Tile_MachineOp<"view", [Pure]> {
  let summary = "The same bytes under another shape and other offsets, such as transposed";
  let arguments = (ins Tile_Shared:$source);
  let results = (outs Tile_Shared:$result);
  let example = [{
    %transposed = tile.view %shared
        : (!shared) -> !tile.shared<!matrix, [72, 144, 288, 512, 1024, 2048, 1, 2, 4, 8, 16, 32]>
  }];
}

//===--- Tensor cores -----------------------------------------------------------------------===//

def Tile_Unit : Tile_Enum<"Unit", ["Fma", "Warp", "Warpgroup"]>;
def Tile_UnitAttr : Tile_EnumAttr<Tile_Unit, "unit">;

def Tile_MmaOp : Tile_MachineOp<"mma",
    [Tile_ProductOp, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
     AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "A `dot` whose unit and layout are chosen";
  let description = [{
    `fma` takes both operands in shared memory, `warpgroup` (`wgmma`) takes `b` there, and any other
    operand may be in either place. With `async`, the operands stay in use, and the result may go
    only to the next `mma`'s accumulator, until a `wait_dots` has passed it on.

    `impreciseTerms` is that of `dot`, and is present only where it takes sums apart from the
    accumulator. Such an `mma` waits for its own instructions. With `async` it leaves the last of
    them running, for its next iteration or the end of its loop to add. Each partial sum is first
    multiplied by the `factors`, of which the last is fused into the addition. In the same way, the
    unit `warp` with `async` leaves its last step along K.

    With `takesTurn`, a warpgroup waits for its turn before it starts the dot, and with `passesTurn`
    it lets the next one go once it has. The two alternate within a block, with no barrier between.
  }];
  let arguments = (ins AnyTypeOf<[Tile_Block, Tile_Shared]>:$a,
                       AnyTypeOf<[Tile_Block, Tile_Shared]>:$b, Tile_Block:$accumulator,
                       Variadic<Tile_Block>:$factors, Tile_UnitAttr:$unit,
                       Tile_LayoutAttr:$layout, OptionalAttr<I32Attr>:$impreciseTerms,
                       UnitAttr:$async, UnitAttr:$takesTurn, UnitAttr:$passesTurn);
  let results = (outs Tile_Block:$result);
  let example = [{
    %y = tile.mma %shared, %shared, %held {unit = #tile.unit<warpgroup>, layout = #layout}
        : (!shared, !shared, !held) -> !held
  }];
}

def Tile_WaitDotsOp : Tile_MachineOp<"wait_dots", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Waits until at most `pending` asynchronous `mma`s run, and passes its operands on";
  let arguments = (ins Variadic<Tile_Block>:$values, I32Attr:$pending);
  let results = (outs Variadic<Tile_Block>:$results);
  let example = [{ %y = tile.wait_dots %held {pending = 0 : i32} : (!held) -> !held }];
}

//===--- Rings ------------------------------------------------------------------------------===//

def Tile_Ring : TypeDef<Tile_Dialect, "Ring"> {
  let mnemonic = "ring";
  let summary = "a queue of `stages` blocks on their way from global to shared memory";
  let parameters = (ins "unsigned":$stages, "SharedType":$slot);
  let assemblyFormat = "`<` $stages `,` qualified($slot) `>`";
}

class Tile_RingUser<string mnemonic, list<Trait> traits = []>
    : Tile_MachineOp<mnemonic, traits # [MemoryEffects<[MemRead, MemWrite]>]>;

def Tile_RingOp : Tile_MachineOp<"ring", [MemoryEffects<[MemAlloc]>]> {
  let summary = "An empty ring";
  let description = [{
    A ring that is made beside a `specialize` leads from one of its sides to the other, and is filled
    by one kind of operation. Any other is filled with `put` by the threads that also take from it.

    The rings of one `group` move in step, and share their barriers. Within a block, the first put
    and the first `get` wait for all of them, and a `release` of any gives back the slots of all.
  }];
  let extraClassDeclaration = [{ bool joinsRoles(); }];
  let arguments = (ins OptionalAttr<I32Attr>:$group);
  let builders = [OpBuilder<(ins "mlir::Type":$ring), [{ $_state.addTypes(ring); }]>];
  let results = (outs Tile_Ring:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
  let example = [{ %another = tile.ring : !tile.ring<2, !shared> }];
}

def Tile_PutOp : Tile_RingUser<"put", [Tile_GlobalAccessOp]> {
  let summary = "Starts to load the next slot with `cp.async`; masked elements become zero";
  let description = [{ A producer first waits for a free slot, and needs no `commit`. }];
  let extraClassDeclaration = kReads;
  let arguments = (ins Tile_Ring:$ring, Tile_Pointers:$pointer, Tile_Mask:$mask);
  let example = [{ tile.put %ring, %pointers, %mask : (!ring, !pointers, !mask) -> () }];
}

def Tile_CommitOp : Tile_MachineOp<"commit", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Closes a group of `put`s";
  let assemblyFormat = "attr-dict";
  let example = [{ tile.commit }];
}

def Tile_WaitCopiesOp : Tile_MachineOp<"wait_copies", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Waits until all but the last `pending` groups have arrived, for every thread";
  let arguments = (ins I32Attr:$pending);
  let assemblyFormat = "$pending attr-dict";
  let example = [{ tile.wait_copies 1 }];
}

def Tile_PutBoxOp : Tile_RingUser<"put_box", [Tile_GlobalAccessOp]> {
  let summary = "Waits for a free slot and starts to load it with TMA";
  let extraClassDeclaration = kReads;
  let description = [{
    Where `fits`, the block at `coordinates` of the kernel's tensor map number `map` is what
    the formulas `pointer` and `mask` describe. Elsewhere they are followed element by element.
    Where `multicast`, the other thread block of the cluster puts the same box at the same point of its
    program, and each loads half of it for both.

    With an `axis`, the put is the only one for its ring in the loop that it is directly in, and in
    every iteration the block is zero past `length` along that axis. Once each slot holds those
    zeros, only the rest is loaded, in boxes of the tensor map `partMap`.
  }];
  let arguments = (ins Tile_Ring:$ring, Tile_Pointers:$pointer, Tile_Mask:$mask, I1:$fits,
                       I1:$multicast, I32:$length, Variadic<I32>:$coordinates, I32Attr:$map,
                       OptionalAttr<I32Attr>:$axis, OptionalAttr<I32Attr>:$partMap);
  let example = [{
    tile.specialize producer {
      tile.put_box %ring, %pointers, %mask, %flag, %flag, %i, %i, %i {map = 0 : i32}
          : (!ring, !pointers, !mask, i1, i1, i32, i32, i32) -> ()
    } consumer {
    }
  }];
}

def Tile_ResizeMapOp : Tile_RingUser<"resize_map"> {
  let summary = "Gives the ring's `put_box` a copy of tensor map number `map`, with other sizes";
  let description = [{ It first waits for the ring's earlier boxes. `rowStride` counts bytes. }];
  let arguments = (ins Tile_Ring:$ring, I32:$columns, I64:$rowStride, I32Attr:$map);
  let example = [{
    tile.specialize producer {
      %stride = arith.extsi %i : i32 to i64
      tile.resize_map %ring, %i, %stride {map = 0 : i32} : (!ring, i32, i64) -> ()
    } consumer {
    }
  }];
}

def Tile_GetOp : Tile_RingUser<"get"> {
  let summary = "The oldest block not yet taken; from a producer, waits until it has arrived";
  let description = [{ With `again`, the oldest that was taken from a producer and not released. }];
  let arguments = (ins Tile_Ring:$ring, UnitAttr:$again);
  let results = (outs Tile_Shared:$result);
  let example = [{ %slot = tile.get %ring : (!ring) -> !shared }];
}

def Tile_ReleaseOp : Tile_RingUser<"release"> {
  let summary = "Gives the oldest block taken back to the producer, if `condition` holds";
  let arguments = (ins Tile_Ring:$ring, I1:$condition);
  let example = [{
    tile.specialize producer {
      tile.put_box %ring, %pointers, %mask, %flag, %flag, %i, %i, %i {map = 0 : i32}
          : (!ring, !pointers, !mask, i1, i1, i32, i32, i32) -> ()
    } consumer {
      %slot = tile.get %ring : (!ring) -> !shared
      tile.release %ring, %flag : (!ring, i1) -> ()
    }
  }];
}

def Tile_PutScalarsOp : Tile_RingUser<"put_scalars"> {
  let summary = "Waits for a free slot, and fills it with scalars for the other side of a `specialize`";
  let description = [{
    With `ordersMemory` at both ends, what the producer loads after its `get_scalars` is what the
    consumer would load here.
  }];
  let arguments = (ins Tile_Ring:$ring, Variadic<Tile_Element>:$scalars, UnitAttr:$ordersMemory);
  let example = [{
    tile.specialize producer {
      tile.put_scalars %ring, %i : (!ring, i32) -> ()
    } consumer {
    }
  }];
}

def Tile_GetScalarsOp : Tile_RingUser<"get_scalars"> {
  let summary = "The scalars of the oldest `put_scalars`, whose slot is then released";
  let arguments = (ins Tile_Ring:$ring, UnitAttr:$ordersMemory);
  let results = (outs Variadic<Tile_Element>:$scalars);
  let example = [{
    tile.specialize producer {
    } consumer {
      %j = tile.get_scalars %ring : (!ring) -> i32
    }
  }];
}

def Tile_StoreBoxOp : Tile_MachineOp<"store_box", [Tile_GlobalAccessOp, MemoryEffects<[MemWrite]>]> {
  let summary = "Stores a block through shared memory and TMA; the operands are like `put_box`'s";
  let extraClassDeclaration = kWrites;
  let description = [{
    Each warp stores its own elements, one `chunk` at a time, through a few buffers of its own. With
    `adds`, it adds its floats to those in memory, as relaxed atomics do. No other operation may
    touch the same global memory before a `wait_stores`, unless both add. With `awaited`, each warp
    waits until its part has landed, so that a release covers it. With `tiled`, any two boxes that
    fit are the same or do not meet.
  }];
  let arguments = (ins Tile_Block:$value, Tile_Pointers:$pointer, Tile_Mask:$mask, I1:$fits,
                       Variadic<I32>:$coordinates, I32Attr:$map, TypeAttrOf<Tile_Shared>:$chunk,
                       I32Attr:$buffers, UnitAttr:$awaited, UnitAttr:$adds, UnitAttr:$tiled);
  let example = [{
    tile.specialize producer {
    } consumer {
      %half = tile.cast_float %held : (!held) -> tensor<64x64xf16, #layout>
      tile.store_box %half, %pointers, %mask, %flag, %i, %i
          {map = 0 : i32, chunk = !shared, buffers = 1 : i32}
          : (tensor<64x64xf16, #layout>, !pointers, !mask, i1, i32, i32) -> ()
    }
  }];
}

def Tile_WaitStoresOp : Tile_MachineOp<"wait_stores", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Waits until every `store_box` of the team has landed";
  let assemblyFormat = "attr-dict";
  let example = [{
    tile.specialize producer {
    } consumer {
      tile.wait_stores
    }
  }];
}

def Tile_SpecializeOp : Tile_MachineOp<"specialize",
    [RecursiveMemoryEffects, SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs each program twice: in warps that only fill rings, and in the others";
  let regions = (region SizedRegion<1>:$producer, SizedRegion<1>:$consumer);
  let assemblyFormat = "attr-dict-with-keyword `producer` $producer `consumer` $consumer";
  let example = [{
    tile.specialize producer {
      tile.put_scalars %ring, %i : (!ring, i32) -> ()
    } consumer {
      %j = tile.get_scalars %ring : (!ring) -> i32
    }
  }];
}

//===--- Stream-K ---------------------------------------------------------------------------===//

def Tile_SegmentOp : Tile_MachineOp<"segment", [Pure]> {
  let summary = "The share of the program's loop that this thread block runs, in 256ths";
  let results = (outs I32:$from, I32:$to, I1:$is_first, I1:$is_last);
  let builders = [OpBuilder<(ins), [{
    $_state.addTypes({$_builder.getI32Type(), $_builder.getI32Type(), $_builder.getI1Type(),
                      $_builder.getI1Type()});
  }]>];
  let skipDefaultBuilders = 1;
  let assemblyFormat = "attr-dict";
  let example = [{
    tile.specialize producer {
    } consumer {
      %from, %to, %is_first, %is_last = tile.segment
    }
  }];
}

def Tile_HandOffOp : Tile_MachineOp<"hand_off", [MemoryEffects<[MemWrite]>]> {
  let summary = "Hands blocks off to the thread block that runs the program's next segment";
  let arguments = (ins Variadic<Tile_Block>:$values);
  let example = [{
    tile.specialize producer {
    } consumer {
      tile.hand_off %held : (!held) -> ()
    }
  }];
}

def Tile_TakeOverOp : Tile_MachineOp<"take_over", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Waits for the blocks that the segment before this one handed off";
  let results = (outs Variadic<Tile_Block>:$values);
  let example = [{
    tile.specialize producer {
    } consumer {
      %y = tile.take_over : () -> !held
    }
  }];
}

#endif

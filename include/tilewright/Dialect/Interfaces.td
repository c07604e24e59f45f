// What an operation says of itself, so that no analysis or pass has to list operations.

#ifndef TILE_INTERFACES
#define TILE_INTERFACES

include "mlir/IR/OpBase.td"

class Tile_Interface<string name, list<Interface> bases = []> : OpInterface<name, bases> {
  let cppNamespace = "::tilewright::tile";
}

def Tile_GlobalAccessOp : Tile_Interface<"GlobalAccessOp"> {
  let description = [{
    Reads or writes global memory. Aliasing, barriers and the kernel's interface all follow from this.
  }];
  let methods = [
    InterfaceMethod<"", "mlir::Value", "getPointer">,
    InterfaceMethod<"Null for an access without one.", "mlir::Value", "getMask">,
    InterfaceMethod<"", "bool", "readsGlobal", (ins), "", "return false;">,
    InterfaceMethod<"", "bool", "writesGlobal", (ins), "", "return false;">,
  ];
}

// The member functions of each kind of access.
defvar kReads = [{ static bool readsGlobal() { return true; } }];
defvar kWrites = [{ static bool writesGlobal() { return true; } }];

def Tile_AtomicOp : Tile_Interface<"AtomicOp"> {
  let description = [{ An access that other programs may make to the same element at the same time. }];
  let methods = [InterfaceMethod<"", "tilewright::tile::Order", "getOrder">];
}

def Tile_RearrangingOp : Tile_Interface<"RearrangingOp"> {
  let description = [{ Each element of its one result is an element of its one operand. }];
  let methods = [
    InterfaceMethod<"From an index of the result to one of the source.", "tilewright::LinearMap",
                    "getSourceIndexMap">,
  ];
}

def Tile_ProductOp : Tile_Interface<"ProductOp"> {
  let description = [{ A matrix product, at any stage of its way to the tensor cores. }];
}

def Tile_CombiningOp : Tile_Interface<"CombiningOp"> {
  let description = [{ Brings the elements along one axis together, with the code in its region. }];
  let methods = [InterfaceMethod<"", "uint32_t", "getAxis">];
}

#endif

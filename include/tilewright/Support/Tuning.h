// Every number that was chosen by measuring, for one family of GPUs. `Gpu.cpp` gives each
// architecture its row. The figures in the comments are an H100's, from `tools/bench/speed.py`; one
// such as 0.97 is a share of the speed of a plain copy.

#pragma once

#include <cstdint>

namespace tilewright {

struct Tuning {
  /// The threads of a program that has no dots.
  struct Rows {
    /// A thread with more elements than this spills them.
    int64_t mostElementsPerThread = 64;
    /// A longer kernel, such as one of many sorts, is shared among more warps to be compiled at
    /// all.
    int64_t mostResultsPerThread = 65536;
    /// With this many, a thread has several vectors in flight and little to trade in a reduction.
    int64_t elementsPerThread = 32;
    /// The share of a long row for each thread block of a cluster. Several of this size fit on a
    /// multiprocessor, so one loads while another computes. A softmax of 49,153 columns runs at
    /// 0.97, and at 0.90 with half.
    int64_t elementsPerBlock = 8192;
    /// With 16 registers beside the row's 64, three thread blocks of this many warps fit. Unless it
    /// is told so, the assembler stops at two, which takes 196,609 columns from 0.87 to 0.79.
    unsigned warpsThatFitThrice = 8;
    /// The ends of a rotated row go element by element, so a row of fewer vectors gains nothing. A
    /// softmax of 49 bfloat16 runs at 0.63 rotated and 0.76 as it is; one of 97 at 0.88 and 0.87.
    int64_t leastRotatedVectors = 16;
    /// The assembler saves registers by making a loop's loads wait for each other. Where a thread
    /// loads this much in an iteration, that takes a matrix-vector product from 1.01 to 0.89.
    unsigned manyLoadedBytes = 64;
    /// What such a loop needs beside its blocks, if a second thread block is to fit. That takes a
    /// layer norm of 12,288 columns from 0.61 of Triton's speed to 0.95.
    int64_t registersBesideBlocks = 32;
    /// A divisor's reciprocal is worked out once if it serves this many elements.
    int64_t leastUsesOfDivisor = 4;
    /// A block of this many elements gets a variant for each eighth in which its row may end.
    int64_t leastTrimmedElements = 2048;
    /// Code may rely on a grid of at most 2^this programs. Many launches would fail a lower limit.
    unsigned leastGridBits = 14;
  } rows;

  /// Programs that are *tiny*: a thread block for each takes longer to start than its data to move.
  struct Batches {
    /// The GPU starts about 1.6 thread blocks a nanosecond, and moves 3,000 bytes in that time.
    int64_t tinyBytes = 1024;
    /// A reduction is also cheaper if the warps take different programs.
    int64_t tinyReducedBytes = 2048;
    /// A loop runs for longer, and is tiny only if it cannot give one warp a vector for each lane.
    int64_t tinyLoopBytes = 512;
    int64_t tinyElements = 1024;
    /// In one batch. A softmax of 128 columns is as fast with 2,048, and 1.5% slower with 8,192.
    int64_t elements = 4096;
    int64_t mostPrograms = 256;
    /// A program with a loop may run for long, and then enough batches must remain to fill the GPU.
    int64_t mostProgramsWithLoop = 8;
  } batches;

  /// Prefetches into the L2 cache.
  struct Prefetches {
    int64_t leastBlockBytes = 1024;
    /// With 2 MiB of loads under way, prefetching takes a column sum from 0.86 to 0.99. With 8 MiB,
    /// it takes it from 1.01 to 0.96.
    int64_t enoughBytesUnderWay = 4 << 20;
    /// Where loads pause for reductions, 8 MiB take a layer norm's gradient from 0.75 to 0.91. But
    /// 16 MiB are evicted before they are used, and take a softmax from 0.96 to 0.72.
    int64_t mostBytesAhead = 12 << 20;
    /// How far ahead a program asks for a later one's block, or zero where the cache is too small
    /// for that. About what the GPU reads in the time of one load is best.
    int64_t bytesAheadOfProgram = 0;
    /// A column sum runs at 0.93 with one request for each line, and at 0.99 with two or four.
    unsigned bytesPerRequest = 64;
    /// From 4 to 8 save a GEMM with a residual and a K of 1,024 up to 9%. 16 gain nothing.
    int64_t iterationsBeforeEpilogue = 6;
    /// For each program. Twice as many are evicted before they are used, and cost 15%.
    int64_t mostBytesOfEpilogue = 128 << 10;
  } prefetches;

  /// Rows that several loops pass over, and whose start is kept in shared memory.
  struct Caches {
    /// Shorter rows are still in the L2 cache when the next loop comes.
    int64_t leastRowBytes = 32 << 10;
    /// Of longer rows, too little fits. Between the two, each doubling gets a variant.
    int64_t mostRowBytes = 512 << 10;
    /// The copies get as much shared memory as leaves a multiprocessor this many warps.
    unsigned residentWarps = 24;
    /// Where a thread block has a multiprocessor to itself, the memory idles while the next one
    /// starts. So it asks for the first chunk of the program this many further on, which takes a
    /// softmax of 128,256 columns from 0.85 to 0.87.
    unsigned programsAhead = 128;
    /// What arrives under one barrier, unless a block is larger.
    int64_t chunkBytes = 16 << 10;
  } caches;

  struct Reductions {
    /// The parts of a deferred total that a thread may carry, and beside the accumulators of dots.
    int64_t mostParts = 32;
    int64_t mostPartsBesideDots = 8;
    /// Reading this many partial results in each thread costs about as much as one more barrier.
    unsigned mostGatheredRegisters = 16;
  } reductions;

  struct Placement {
    /// For this few elements, any way of reaching them is cheaper than a conversion of layout.
    unsigned fewElements = 512;
    /// Of a short row that is reduced. A softmax of 49 columns runs at 0.85 with 8 lanes, 0.76 with
    /// 16, and 0.32 with 4.
    unsigned lanesPerRow = 8;
    /// Of a warp's requests for such a row, if each is less than a cache line.
    unsigned neighboursOfReducedRow = 4;
    /// Reusing shared memory costs a barrier, so buffers this small get bytes of their own, up to
    /// `mostUnsharedBytes` for all of them.
    unsigned smallBufferBytes = 512;
    unsigned mostUnsharedBytes = 2048;
  } placement;

  struct Dots {
    /// Half of a thread's registers: with more, a dot's loop spills.
    int64_t mostAccumulatorRegisters = 128;
    int64_t mostAddedWarps = 8;
    /// In a crowded grid, small dots get only as many warps as leave each thread this many elements
    /// of the loop's largest block. Every warp repeats the work on scalars, addresses and barriers.
    int64_t elementsPerThreadIfCrowded = 32;
    /// Dots with more results than three of 64 x 64 gain from `wgmma`, and spill without it.
    int64_t mostResultsWithoutWarpgroup = 12288;
    /// What two pipelined dots may take of a thread's registers, with the delayed operand.
    int64_t mostPipelinedRegisters = 176;
    /// More warpgroups on a multiprocessor would leave each thread too few registers for a dot.
    unsigned mostSharingWarpgroups = 4;
    /// What their threads need for addresses and vectors, beside whole blocks.
    int64_t registersBesideBlocksIfSharing = 32;
    /// The partial sums of 128 columns take 64 registers, which fit beside an accumulator of 128.
    unsigned mostPromotedColumns = 128;
    /// Even where each warp holds all of such an operand, it takes only 32 registers.
    int64_t smallOperandBytes = 4096;
    /// A computed operand of `mma.sync` goes through shared memory if each thread would hold this
    /// much of it. Linear attention then spills nothing, where it spilled 400 bytes.
    int64_t leastStagedBytesPerThread = 256;
    /// Taking operands in parts makes up for this much shared memory, which the largest GPUs have.
    /// Operands that need more are far too large for the registers that hold them meanwhile.
    unsigned mostBytesInParts = 227 * 1024;
    /// How far along K each iteration of a dot without tensor cores goes.
    int64_t fmaStepsPerIteration = 4;
    /// With this many elements in each thread, a mask costs more than a test that skips it.
    int64_t leastMaskedElements = 16;
    /// The same for a store.
    int64_t leastStoredElements = 32;
    /// Programs of unequal length start longest first within groups of about this many: two waves
    /// even out the last one, and a group's data still fits in the L2 cache.
    int64_t programsPerGroup = 256;
  } dots;

  struct Pipelines {
    /// With fewer stages, a producer cannot hide the latency of its loads.
    unsigned enoughStages = 3;
    unsigned mostStages = 8;
    /// From here on, a slot can be held for a whole iteration at no loss, so that all of a loop's
    /// rings share their waits. With 3 stages, that costs attention's backward pass 6%.
    unsigned deepStages = 5;
    /// The least that `setmaxnreg` takes.
    unsigned leastProducerRegisters = 24;
    /// Of a producer that works out an address for each vector. A register that it spills comes
    /// back only after the copies before it, which takes a GEMM from 0.90 of cuBLAS to 0.59.
    unsigned leastGatheringRegisters = 56;
    unsigned mostGatheringRegisters = 104;
    /// What consumers that only accumulate need beside their accumulators.
    unsigned registersBesideAccumulators = 56;
    /// The same for `mma.sync`, whose operands pass through registers.
    unsigned registersBesideWarpDots = 80;
    /// The largest team that leaves room for the producer's warpgroup and for enough registers.
    unsigned mostConsumerWarps = 16;
    /// Without `cp.async`, a thread keeps the next iteration's operands in up to 48 registers,
    /// which fit beside an accumulator of 128. This one has not been measured.
    int64_t mostBytesLoadedAhead = 192;
    /// With it, that is only for what has no ring, such as scales and pages' numbers.
    int64_t mostSideBytesLoadedAhead = 32;
    /// The rings of a loop without dots leave shared memory for this many warps.
    unsigned residentWarpsOfRows = 32;
    /// What an epilogue needs beside its blocks, and the width of its strips if they do not fit.
    int64_t registersBesideEpilogue = 24;
    int64_t columnsOfStrip = 64;
    /// Two buffers for a TMA store.
    unsigned epilogueBytesPerWarp = 4096;
    /// The buffers of TMA stores are never shared, so only a few stores can have them.
    unsigned mostTmaStores = 2;
    /// A block with this many rows is loaded in `rowParts` at the matrix's end. Each copy takes the
    /// producer some 100 cycles to start, so more parts would hold it up.
    unsigned leastRowsForParts = 64;
    unsigned rowParts = 4;
  } pipelines;

  struct StreamK {
    /// Handing off, and taking over, each take about as long as dots over this many bytes of K.
    int64_t handOffKBytes = 512;
    /// Stream-K saves half a loop or more, so from here on it pays for both.
    int64_t leastKBytes = 2048;
    /// More segments of one program than this save little.
    unsigned mostSegments = 8;
    /// Between two looks at the flag of a hand-off.
    unsigned pollNanoseconds = 500;
  } streamK;

  /// Derived backwards. The figures are from `tools/bench/gradients.py`.
  struct Gradients {
    /// A thread of a norm's backward holds about six values for each element. With half as many
    /// elements, its reductions make it a half slower.
    int64_t elementsPerThread = 16;
    /// With fewer of one block, a thread's loads are too narrow.
    int64_t leastElementsPerThread = 4;
    unsigned registers = 128;
    unsigned registersOfStream = 80;
    int64_t mostWarps = 16;
    /// A loop waits for its loads, so several programs should share a multiprocessor.
    int64_t mostWarpsOfLoop = 8;
    /// Longer rows that several loops read stay in shared memory only if a program has all of it.
    /// That takes a softmax of 32,768 columns in loops from 0.69 of one written by hand to 0.94.
    int64_t mostBytesOfFewWarps = 64 << 10;
    int64_t mostUnrolled = 8;
    /// What a program sums in registers before it adds to memory: half of a multiprocessor's, and
    /// far fewer beside the accumulators of dots.
    int64_t mostSumBytes = 128 << 10;
    int64_t mostSumBytesBesideDots = 4 << 10;
    /// With fewer, the guards against NaNs hide behind the memory traffic, and a first run without
    /// them only costs. A softmax has two for each byte of `bf16`, and gains, but loses in `f32`.
    double leastGuardsPerStoredByte = 1.5;
  } gradients;
};

} // namespace tilewright

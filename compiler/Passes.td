include "mlir/Pass/PassBase.td"

class ModulePass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::llmc::transformer::TransformerDialect"];
}
class ExecPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::llmc::exec::ExecDialect"];
}

defvar architecture =
    Option<"architecture", "arch", "std::string", "\"generic\"", "sm_NN for CUDA, else a CPU level">;

// Input

def InlineCalls : ModulePass<"transformer-inline-calls"> {
  let summary = "Inlines every func.call, and drops functions that no layer applies";
}

def CheckModel : ModulePass<"transformer-check-model"> {
  let summary = "Checks what a model must hold beyond its ops' own rules";
  let description = [{ Needs calls inlined. Guards divisions whose divisor may be zero. }];
}

def ResolveScopes : ModulePass<"transformer-resolve-scopes"> {
  let summary = "Gives every op a scope, and keeps it in the op's location";
  let description = [{
    An op with no `scope` takes that of its first operand that has one. Rewrites pass locations on,
    so no later pass has to copy the attribute.
  }];
}

def SetDataType : ModulePass<"transformer-set-dtype"> {
  let summary = "Fixes the storage type, and rounds embedding scales to it";
  let options = [Option<"dataType", "dtype", "std::string", "", "f32, bf16 or f16; empty keeps it">];
}

def AnnotateRules : ModulePass<"transformer-annotate-rules"> {
  let summary = "Shows each op's cost and sharding rule as attributes";
}

// Raise

def RemoveRegularizers : ModulePass<"transformer-remove-regularizers"> {
  let summary = "Takes dropout and the load-balancing loss out of the functions that do not train";
  let options = [Option<"allDropout", "all-dropout", "bool", "false", "Take it out of training too">];
}

def SplitProjections : ModulePass<"transformer-split-projections"> {
  let summary = "Turns slices of one matmul into matmuls of slices of its weight";
  let description = [{
    A checkpoint that stores Q, K and V as one matrix then looks like any other. A convolution
    between the matmul and its slices is split with them, so that a mesh can divide each by head.
  }];
}

def RaiseRope : ModulePass<"transformer-raise-rope"> {
  let summary = "Finds rotary embeddings that are spelled out in primitive ops";
  let description = [{
    It works out what each channel of a head is, as a sum of products, and compares that with a
    rotation. So the spelling does not matter: half-split, interleaved or partial, through
    `rotate_half` or half by half.
  }];
}

def RaiseActivations : ModulePass<"transformer-raise-activations"> {
  let summary = "Finds gated activations and bias+GELU";
}

def QuantizeWeights : ModulePass<"transformer-quantize-weights"> {
  let summary = "Gives their encodings to the matrices that the device keeps as codes";
  let description = [{
    Those are the matrices of matmuls, but for routers, and the tables of tokens. One that the module's
    `transformer.stored_encodings` lists keeps the checkpoint's codes, and the others get `type`, if
    there is one. Layers whose encodings differ get functions of their own.

    A head that is rounded here is kept in units of its columns: its input and a tied embedding's
    result are multiplied by the units. The input of a matrix with scattered groups is sorted.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let options = [Option<"typeName", "type", "std::string", "", "int8, fp8 or int4">];
}

def SetMesh : ModulePass<"transformer-set-mesh"> {
  let summary = "Records the mesh in the module; for one rank, drops every requested sharding";
  let options = [Option<"mesh", "mesh", "std::string", "", "Such as batch=2,model=4">];
}

def AssignStages : ModulePass<"transformer-assign-stages"> {
  let summary = "Gives each stage of the mesh a run of layers, so that their work is most even";
  let options = [Option<"context", "context", "int64_t", "0", "Positions that a token sees">];
}

def ApplyLayout : ModulePass<"transformer-apply-layout"> {
  let summary = "Gives every weight its sharding";
  let description = [{
    The layout says which dimension goes on which mesh axis. Where in that dimension the cut lies
    follows from the ops that it reaches, so heads stay whole and a fused QKV matrix is split by
    head. Biases and LoRA factors follow their matmul, a vocabulary that does not divide is padded,
    and layers whose weights are laid out differently get functions of their own.
  }];
  let options = [Option<"layout", "layout", "std::string", "", "A layout's name or its JSON file">];
}

// Derive

def AbsorbProjections : ModulePass<"transformer-absorb-projections"> {
  let summary = "Makes attention work on the latent that its keys and values are expanded from";
  let description = [{
    Where one stored matrix expands a latent into each head's key and value, as in DeepSeek, its two
    parts move to the query and to the result. All heads then attend to the latent itself, together
    with any part of the key that they share, and only that is cached. Training is left as it is.
  }];
}

def DeriveSteps : ModulePass<"transformer-derive-steps"> {
  let summary = "Replaces @forward by @prefill, @decode and @score";
  let description = [{
    Attention becomes cache writes and paged attention. Prefill keeps each sequence's last token
    alone once no more attention follows. The three share the layers' functions.
  }];
  let options = [Option<"maxBatch", "max-batch", "int64_t", "1", "Sequences in flight">];
}

def CopyForTraining : ModulePass<"transformer-copy-for-training"> {
  let summary = "Copies @forward as @train, with its layers, for the training passes to work on";
  let description = [{
    The copies keep every weight as it is stored, so that its gradient has the same layout: their
    matmuls are never split, merged or reordered.
  }];
  let options = [Option<"allWeights", "all-weights", "bool", "false", "Mark every weight trained">];
}

def ApplyLora : ModulePass<"transformer-apply-lora"> {
  let summary = "Adds a low-rank branch to matmuls, to train it or to serve adapters";
  let description = [{
    A target names the end of a weight's path, as in PEFT, and `all-linear` is every matmul but the
    head. An expert's gate and up matrices share a factor A. In training, the branch's scale is a run-time setting. In serving, its factors are stacks
    with a matrix for each slot, which each token picks from as it would an expert.
  }];
  let options = [
    Option<"rank", "rank", "int64_t", "8", "Of each branch">,
    Option<"dropout", "dropout", "double", "0", "The rate on a trained branch's input">,
    Option<"slots", "slots", "int64_t", "0", "Adapters to serve; with 0, it adapts the training functions">,
    ListOption<"targets", "targets", "std::string", "Default: the query and value projections">
  ];
}

def DeriveTraining : ModulePass<"transformer-derive-training"> {
  let summary = "Turns @train into forward, loss and backward, and adds @evaluate and @update";
  let description = [{
    The backward pass comes from each op's derivative, for the values that depend on a trained
    weight and no others. A layer's function becomes a forward one that saves values and a backward
    one, which equal layers share. Dropout and the load-balancing loss are spelled out first.
  }];
  let options = [Option<"fuseHead", "fuse-head", "bool", "true", "Join the head and the loss">];
}

def Recompute : ModulePass<"transformer-recompute"> {
  let summary = "Makes each layer save only its inputs, and run again in the backward pass";
  let description = [{ It takes the first layers, whose values are held the longest. }];
  let options = [Option<"layers", "layers", "int64_t", "INT64_MAX", "How many (default: all)">];
}

// Shard

def SplitLoss : ModulePass<"transformer-split-loss"> {
  let summary = "Spells out the cross-entropy over a split vocabulary, so that no logits are gathered";
}

def PropagateShardings : ModulePass<"transformer-propagate-shardings"> {
  let summary = "Gives every value a sharding, with a `reshard` wherever two ops disagree";
  let description = [{
    Each op picks a factor to split on each prime axis, forwards from its operands and backwards from
    its users, to a fixed point. Matrices never move for an activation's sake. Partial sums then pass
    through linear ops for as long as that saves traffic.
  }];
}

def Partition : ModulePass<"transformer-partition"> {
  let summary = "Makes one rank's program: shapes become shares, and each `reshard` collectives";
}

def DeferReductions : ModulePass<"transformer-defer-reductions"> {
  let summary = "With stages, lets ranks add up their own gradients, to be summed once a step";
}

def ShareCaches : ModulePass<"transformer-share-caches"> {
  let summary = "Keeps one cache of a value that is cached several times";
  let description = [{
    A layer that only caches the keys or values of an earlier layer takes that layer's cache in their
    place. It comes after partitioning, so a value that two layers split differently is cached twice.
  }];
}

def SkipUnpickedRows : ModulePass<"transformer-skip-unpicked-rows"> {
  let summary = "Runs the last layers of @prefill on the picked tokens alone, if they write no state";
}

def FitEncodings : ModulePass<"transformer-fit-encodings"> {
  let summary = "Fits each matrix's encoding to the rank's share of it, and to the target";
  let description = [{
    Groups shrink until the share has whole ones, or else the share is kept as floats. On the CPU, int8
    rows become one group each, which its integer kernels take. No value changes.
  }];
  let options = [architecture];
}

def QuantizeCaches : ModulePass<"transformer-quantize-caches"> {
  let summary = "Keeps keys and values as 8-bit codes, with a scale for each head of each position";
  let dependentDialects = ["::mlir::math::MathDialect"];
  let options = [Option<"typeName", "type", "std::string", "\"int8\"", "int8 or fp8">];
}

// Fuse

def DecomposeComposites : ModulePass<"transformer-decompose-composites"> {
  let summary = "Takes apart the composites whose switch is off";
  let description = [{ The pieces are marked `transformer.unfused`, and each runs as a kernel. }];
  let options = [
    Option<"keepRope", "keep-rope", "bool", "false", "Leave RoPE whole">,
    Option<"keepBiasActivation", "keep-bias-activation", "bool", "false",
           "Leave bias+GELU and gated activations whole">
  ];
}

def FormProjections : ModulePass<"transformer-form-projections"> {
  let summary = "Puts matmuls on the tuned road, merging those of one input";
  let options = [architecture, Option<"merge", "merge", "bool", "true", "Merge matmuls">];
}

def FuseEpilogues : ModulePass<"transformer-fuse-epilogues"> {
  let summary = "Moves the ops after a projection into it";
  let description = [{
    A matmul kernel holds two adjacent columns at a time, and the loader can order weight rows
    freely. So an epilogue may combine two matmuls column by column, or mix pairs within one.
  }];
  let options = [Option<"residuals", "residuals", "bool", "true", "Take in residual additions">];
}

def FuseNorms : ModulePass<"transformer-fuse-norms"> {
  let summary = "Moves a norm into the projection that it feeds, or joins it to its residual add";
}

def FuseElementwise : ModulePass<"transformer-fuse-elementwise"> {
  let summary = "Puts all remaining work into regions, joining chains of elementwise ops";
  let description = [{ Only buffers, reshapes and layers are left outside a region. }];
  let options = [
    Option<"chains", "chains", "bool", "true", "Join more than views">,
    Option<"norms", "norms", "bool", "true", "Let norms be part of a chain">
  ];
}

def FuseSlices : ModulePass<"transformer-fuse-slices"> {
  let summary = "Lets packed attention read slices where they lie, and write its gradients joined";
  let description = [{
    Queries, keys and values that are columns of one matmul's result are then never copied. It is
    for targets whose attention kernels take strides.
  }];
}

def FuseSiblings : ModulePass<"transformer-fuse-siblings"> {
  let summary = "Joins generated regions that read the same rows, so that those are read once";
}

def Decompose : ModulePass<"transformer-decompose"> {
  let summary = "Rewrites every op that has a decomposition, down to linalg";
}

// Schedule

def Schedule : ExecPass<"exec-schedule"> {
  let summary = "Turns derived, fused steps into programs of dispatches on buffers";
  let description = [{
    Layers are unrolled, and each region becomes one routine that they share. Matrices and the cache
    are stored in the model's type, the inputs of matmuls and attention as the target's kernels
    want them, and all else in f32.
  }];
  let options = [architecture];
}

def OverlapCollectives : ExecPass<"exec-overlap-collectives"> {
  let summary = "Moves gradient reductions and weight gathers to streams of their own";
  let description = [{
    A reduction runs beside the rest of the backward pass, and a gather a few matmuls ahead of its
    use. Both are held within reach of stream 0, which bounds the memory that they take.
  }];
}

def AssignBuckets : ExecPass<"exec-assign-buckets"> {
  let summary = "Lists the sizes at which each program runs";
  let options = [
    Option<"maxBatch", "max-batch", "int64_t", "1", "Sequences in flight">,
    Option<"maxLength", "max-seq-len", "int64_t", "1", "Prompt plus output">,
    Option<"bucketSize", "bucket-size", "int64_t", "0", "Step between context buckets; 0 is one">,
    Option<"prefillChunk", "prefill-chunk", "int64_t", "512", "Most tokens in one step">,
    ListOption<"contextBuckets", "context-buckets", "int64_t", "Replaces the evenly spaced ones">
  ];
}

def CutStages : ExecPass<"exec-cut-stages"> {
  let summary = "Cuts each program into one for each stage, and the train step's into two";
  let description = [{
    A value that a later part needs is sent along from stage to stage, or saved for the backward
    program. One that follows from the step's arrays or from weights alone is computed again instead.
    Stages that use one trained weight each keep a copy, and sum its gradient before the update.
  }];
}

def Place : ExecPass<"exec-place"> {
  let summary = "Moves the model data that exceeds a budget off the device, and plans its copies";
  let description = [{
    Weights, gradients and optimizer state are packed into chunks. Those that do not stay on the
    device pass through a pool, where the one whose next use is farthest makes room. Loads, write-backs
    and the optimizer get streams from 3 up. The update of offloaded weights moves into the next run of
    `@train`, and into a new program, `@settle`. Needs buckets, and changes nothing if all fits.
  }];
  let options = [
    architecture,
    Option<"policy", "policy", "std::string", "\"auto\"", "auto, cuda, cpu or const">,
    Option<"budget", "budget", "int64_t", "0", "Bytes of device memory; 0 is no limit">,
    Option<"besideServing", "beside-serving", "int64_t", "0", "Of the budget, not for model data">,
    Option<"besideTraining", "beside-training", "int64_t", "0", "The same for training">,
    Option<"update", "update", "std::string", "\"auto\"", "Where AdamW runs: auto, host or device">,
    Option<"flops", "flops", "double", "1e12", "A second, in matmuls">,
    Option<"memoryRate", "memory-rate", "double", "1e11", "Bytes a second on the device">,
    Option<"linkRate", "link-rate", "double", "1e10", "Bytes a second each way to the store">,
    Option<"hostRate", "host-rate", "double", "1e10", "Bytes a second of the host's AdamW">
  ];
}

def PlanMemory : ExecPass<"exec-plan-memory"> {
  let summary = "Places each program's buffers in one arena";
  let description = [{
    Two buffers share memory only if streams and events order every use of one before every use of
    the other. A dependent launch waits before it touches the arena, so it keeps stream order.
    Needs buckets.
  }];
}

def GenerateCode : ExecPass<"exec-generate-code"> {
  let summary = "Writes scalar code for generated routines and for projections' epilogues";
  let description = [{ The functions go into a nested module, `@code`. }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::scf::SCFDialect"];
  let options = [architecture];
}

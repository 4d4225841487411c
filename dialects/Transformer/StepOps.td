// Ops that the compiler adds when it derives and fuses a step. Models do not use them.
#ifndef LLMC_TRANSFORMER_STEP_OPS
#define LLMC_TRANSFORMER_STEP_OPS

include "dialects/Transformer/Base.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"

def Transformer_StepArrayOp : Transformer_Op<"step_array", [Pure, BufferSource]> {
  let summary = "One of the arrays through which the host drives a step";
  let description = [{ Caches with a `window` have their own indices and block table. }];
  let arguments = (ins Transformer_StepArray:$array, DefaultValuedAttr<I64Attr, "0">:$window);
  let results = (outs AnyTypeOf<[RankedTensorOf<[I32, F32]>, Transformer_State]>:$result);
  let assemblyFormat = "$array (`window` $window^)? attr-dict `:` type($result)";
}

def Transformer_FeedTokensOp : Transformer_Op<"feed_tokens", [
    Pure, Costed, Decomposes, Elemental, AllTypesMatch<["requested", "result"]>]> {
  let summary = "The step's token ids, some of which the host has not seen yet";
  let description = [{
    A negative entry `-1 - slot` stands for `last_tokens[slot]`, which the previous step picked.
  }];
  let arguments = (ins Transformer_TokenIntegers:$requested, 1DTensorOf<[I32]>:$last_tokens);
  let results = (outs Transformer_TokenIntegers:$result);
  let assemblyFormat = [{
    $requested `,` $last_tokens attr-dict `:` type($requested) `,` type($last_tokens)
  }];
}

def Transformer_CacheOp : Transformer_Op<"cache", [Pure, BufferSource]> {
  let summary = "One state of a sequence op, such as attention's keys";
  let description = [{
    `number` tells apart the caches of one function; each layer that applies the function has its
    own. It has `width` elements for each position, of which a `window` above 0 keeps only the last,
    or with `per_sequence` that many for each sequence. With `codes`, it keeps 8-bit codes of that type,
    and a scale for each of a position's `heads`.
  }];
  let arguments = (ins I64Attr:$number, ConfinedAttr<I64Attr, [IntPositive]>:$width,
                       DefaultValuedAttr<I64Attr, "0">:$window, UnitAttr:$per_sequence,
                       OptionalAttr<TypeAttr>:$codes, DefaultValuedAttr<I64Attr, "0">:$heads);
  let results = (outs Transformer_State:$result);
  let builders = [
    OpBuilder<(ins "uint64_t":$number, "uint64_t":$width, "uint64_t":$window, "bool":$perSequence), [{
      build($_builder, $_state, StateType::get($_builder.getContext()), number, width, window,
            perSequence, ::mlir::TypeAttr(), 0);
    }]>
  ];
  let assemblyFormat = [{
    $number `width` $width (`window` $window^)? (`per_sequence` $per_sequence^)?
    (`codes` $codes^ `heads` $heads)? attr-dict
  }];
}

def Transformer_CacheWriteOp : Transformer_Op<"cache_write", [Columnwise, Costed]> {
  let summary = "Stores each row in a cache, in place";
  let description = [{
    A token's heads go to its index, `page * 16 + offset`. A row for a sequence fills the page that
    its index names. The result is the same memory, for the ops that must see the write. A cache of
    codes needs each head's largest magnitude, as `peaks`.
  }];
  let arguments = (ins Transformer_Heads:$input, Arg<Transformer_State, "", [MemWrite]>:$cache,
                       Transformer_TokenIntegers:$indices, Optional<Transformer_Heads>:$peaks);
  let results = (outs Transformer_State:$result);
  let builders = [
    OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$cache, "::mlir::Value":$indices), [{
      build($_builder, $_state, cache.getType(), input, cache, indices, ::mlir::Value());
    }]>
  ];
  let assemblyFormat = [{
    $input `to` $cache `at` $indices (`peaks` `(` $peaks^ `:` type($peaks) `)`)? attr-dict
    `:` type($input) `,` type($indices)
  }];
}

def Transformer_CacheReadOp : Transformer_Op<"cache_read", [Costed, Elemental]> {
  let summary = "Gives each row the page of a per-sequence cache that it names";
  let arguments = (ins Arg<Transformer_State, "", [MemRead]>:$cache,
                       Transformer_TokenIntegers:$pages);
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = "$cache `at` $pages attr-dict `:` type($pages) `to` type($result)";
}

def Transformer_PagedAttentionOp : Transformer_Op<"paged_attention", [
    Costed, ShardableWithSizes, Tuned<"n:n">, IsolatedFromAbove,
    AllTypesMatch<["query", "result"]>]>, Transformer_AttentionLike {
  let summary = "`attention` for packed sequences whose keys and values are in paged caches";
  let description = [{ If the query has a row for each pick, `starts` is the array of their rows. }];
  let arguments = !con(
      (ins Transformer_Heads:$query, Arg<Transformer_State, "", [MemRead]>:$keys,
           Arg<Transformer_State, "", [MemRead]>:$values, Transformer_TokenIntegers:$positions,
           Transformer_TokenIntegers:$batch_slots, Transformer_State:$starts,
           Transformer_State:$block_table, ConfinedAttr<I64Attr, [IntPositive]>:$kv_heads),
      Transformer_AttentionOptions);
  let results = (outs Transformer_Heads:$result);
  let assemblyFormat = !strconcat([{
    $query `,` $keys `,` $values `at` $positions `,` $batch_slots `,` $starts `,` $block_table
    `kv_heads` $kv_heads
  }], Transformer_AttentionOptionsFormat, [{
    attr-dict `:` type($query) `,` type($positions) `,` type($batch_slots)
  }]);
}

def Transformer_GatherRowsOp : Transformer_Op<"gather_rows", [
    Pure, Costed, Shardable, Decomposes, Elemental]> {
  let summary = "Takes one token's row for each sequence, or for each pick";
  let arguments = (ins AnyRankedTensor:$input, Transformer_TokenIntegers:$rows);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $input `at` $rows attr-dict `:` type($input) `,` type($rows) `to` type($result)
  }];
}

def Transformer_SampleOp : Transformer_Op<"sample", [Costed, Tuned<"w">]> {
  let summary = "Picks a token from each row, or beam candidates, by the row's own settings";
  let arguments = (ins Transformer_Hidden:$logits, Arg<Transformer_State, "", [MemRead]>:$settings,
                       Arg<Transformer_State, "", [MemRead, MemWrite]>:$seen_tokens,
                       Arg<Transformer_State, "", [MemWrite]>:$last_tokens,
                       Arg<Transformer_State, "", [MemWrite]>:$picked,
                       Arg<Transformer_State, "", [MemWrite]>:$candidates);
  let assemblyFormat = [{
    $logits `by` $settings `,` $seen_tokens `to` $last_tokens `,` $picked `,` $candidates attr-dict
    `:` type($logits)
  }];
}

def Transformer_LogprobOp : Transformer_Op<"logprob", [
    Pure, Costed, Decomposes, Differentiable, RowReduction]> {
  let summary = "`log_softmax(logits)[target]` for each token";
  let arguments = (ins Transformer_Hidden:$logits, Transformer_TokenIntegers:$targets);
  let results = (outs Transformer_TokenFloats:$result);
  let assemblyFormat = [{
    $logits `,` $targets attr-dict `:` type($logits) `,` type($targets) `to` type($result)
  }];
}

def Transformer_FusionOp : Transformer_Op<"fusion", [
    RecursiveMemoryEffects, SingleBlockImplicitTerminator<"YieldOp">, NoRegionArguments]> {
  let summary = "Ops that run as one routine";
  let description = [{
    A `projection` is matmuls of one input, with a norm before them and an epilogue after. A
    `library` region is one op that has a tuned kernel. Code for a `generated` region comes from its
    ops' decompositions. Gone after scheduling.
  }];
  let arguments = (ins Transformer_FusionKind:$kind);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$kind $region attr-dict (`:` type($results)^)?";
  let hasRegionVerifier = 1;
}

def Transformer_YieldOp : Transformer_Op<"yield", [
    Pure, Terminator, ForModels,
    ParentOneOf<["FusionOp", "AttentionOp", "PagedAttentionOp", "PackedAttentionOp",
                 "AttentionGradientOp"]>]> {
  let summary = "Ends a region with its results";
  let arguments = (ins Variadic<AnyType>:$values);
  let builders = [OpBuilder<(ins)>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Transformer_ExtentOp : Transformer_Op<"extent", [Pure]> {
  let summary = "The step's replicas and rows: the dynamic sizes, for decompositions";
  let arguments = (ins Transformer_Rows:$kind);
  let results = (outs Index:$replicas, Index:$rows);
  let assemblyFormat = "$kind attr-dict";
}

#endif

// What programs that were built against release 0.1 rely on. Add to this file, and change nothing.
#include "runtime/api/llmc.h"

#include <type_traits>

#define FIELD(owner, name, offset, ...)                                                            \
  static_assert(offsetof(owner, name) == (offset) &&                                               \
                std::is_same_v<decltype(owner::name), __VA_ARGS__>)
#define FUNCTION(name, ...) static_assert(std::is_same_v<decltype(name), __VA_ARGS__>)

FIELD(llmc_load_options, size, 0, size_t);
FIELD(llmc_load_options, weights, 8, const char *);
FIELD(llmc_load_options, adapter, 16, const char *);
FIELD(llmc_load_options, random_weights, 24, int32_t);
FIELD(llmc_load_options, threads, 28, int32_t);
FIELD(llmc_load_options, cache_tokens, 32, int64_t);
FIELD(llmc_load_options, on_warning, 40, void (*)(void *, const char *));
FIELD(llmc_load_options, on_progress, 48, void (*)(void *, int64_t, int64_t));
FIELD(llmc_load_options, user, 56, void *);
FIELD(llmc_load_options, chat_template, 64, const char *);
FIELD(llmc_load_options, adapter_names, 72, const char *const *);
FIELD(llmc_load_options, adapter_folders, 80, const char *const *);
FIELD(llmc_load_options, adapter_count, 88, size_t);
FIELD(llmc_load_options, speculate, 96, const char *);
FIELD(llmc_load_options, draft_tokens, 104, int64_t);

FIELD(llmc_model_info, size, 0, size_t);
FIELD(llmc_model_info, name, 8, const char *);
FIELD(llmc_model_info, target, 16, const char *);
FIELD(llmc_model_info, parameters, 24, int64_t);
FIELD(llmc_model_info, vocabulary, 32, int64_t);
FIELD(llmc_model_info, max_batch, 40, int64_t);
FIELD(llmc_model_info, max_seq_len, 48, int64_t);
FIELD(llmc_model_info, rank, 56, int32_t);
FIELD(llmc_model_info, ranks, 60, int32_t);

FIELD(llmc_settings, size, 0, size_t);
FIELD(llmc_settings, max_new_tokens, 8, int64_t);
FIELD(llmc_settings, top_k, 16, int64_t);
FIELD(llmc_settings, num_beams, 24, int64_t);
FIELD(llmc_settings, seed, 32, uint64_t);
FIELD(llmc_settings, temperature, 40, float);
FIELD(llmc_settings, top_p, 44, float);
FIELD(llmc_settings, min_p, 48, float);
FIELD(llmc_settings, repetition_penalty, 52, float);
FIELD(llmc_settings, length_penalty, 56, float);
FIELD(llmc_settings, early_stopping, 60, int32_t);
FIELD(llmc_settings, stop, 64, const char *const *);
FIELD(llmc_settings, stop_count, 72, size_t);
FIELD(llmc_settings, eos_tokens, 80, const int32_t *);
FIELD(llmc_settings, eos_token_count, 88, size_t);
FIELD(llmc_settings, more, 96, const char *);

FIELD(llmc_message, role, 0, const char *);
FIELD(llmc_message, content, 8, const char *);

FIELD(llmc_request, size, 0, size_t);
FIELD(llmc_request, text, 8, const char *);
FIELD(llmc_request, tokens, 16, const int32_t *);
FIELD(llmc_request, token_count, 24, size_t);
FIELD(llmc_request, messages, 32, const llmc_message *);
FIELD(llmc_request, message_count, 40, size_t);
FIELD(llmc_request, settings, 48, const llmc_settings *);
FIELD(llmc_request, conversation, 56, const char *);
FIELD(llmc_request, completion, 64, const char *);

FIELD(llmc_piece, size, 0, size_t);
FIELD(llmc_piece, request, 8, size_t);
FIELD(llmc_piece, tokens, 16, const int32_t *);
FIELD(llmc_piece, token_count, 24, size_t);
FIELD(llmc_piece, text, 32, const char *);
FIELD(llmc_piece, text_size, 40, size_t);
FIELD(llmc_piece, logprobs, 48, const float *);
FIELD(llmc_piece, logprob_count, 56, size_t);

FIELD(llmc_callbacks, size, 0, size_t);
FIELD(llmc_callbacks, on_piece, 8, int (*)(void *, const llmc_piece *));
FIELD(llmc_callbacks, should_cancel, 16, int (*)(void *));
FIELD(llmc_callbacks, user, 24, void *);

FIELD(llmc_result, size, 0, size_t);
FIELD(llmc_result, finish, 8, llmc_finish);
FIELD(llmc_result, prompt, 16, const int32_t *);
FIELD(llmc_result, prompt_count, 24, size_t);
FIELD(llmc_result, tokens, 32, const int32_t *);
FIELD(llmc_result, token_count, 40, size_t);
FIELD(llmc_result, text, 48, const char *);
FIELD(llmc_result, text_size, 56, size_t);
FIELD(llmc_result, logprobs, 64, const float *);
FIELD(llmc_result, logprob_count, 72, size_t);
FIELD(llmc_result, cached_count, 80, size_t);
FIELD(llmc_result, top_logprobs, 88, const llmc_token_logprob *);
FIELD(llmc_result, top_logprob_count, 96, size_t);
FIELD(llmc_result, message, 104, const char *);

static_assert(sizeof(llmc_message) == 16 && sizeof(llmc_token_logprob) == 8);

static_assert(LLMC_ERROR_USAGE == 1 && LLMC_ERROR_LOAD == 2 && LLMC_ERROR_REQUEST == 3 &&
              LLMC_ERROR_RUN == 4 && LLMC_ERROR_MEMORY == 5);
static_assert(LLMC_EARLY_STOPPING_HEURISTIC == 0 && LLMC_EARLY_STOPPING_ALWAYS == 1 &&
              LLMC_EARLY_STOPPING_NEVER == 2);
static_assert(LLMC_FINISH_EOS == 1 && LLMC_FINISH_STOP == 2 && LLMC_FINISH_LENGTH == 3 &&
              LLMC_FINISH_SCORED == 4 && LLMC_FINISH_CANCELLED == 5);

FUNCTION(llmc_version, const char *());
FUNCTION(llmc_api_version, int32_t());
FUNCTION(llmc_artifact_format, int32_t());
FUNCTION(llmc_error_kind_of, llmc_error_kind(const llmc_error *));
FUNCTION(llmc_error_message, const char *(const llmc_error *));
FUNCTION(llmc_error_free, void(llmc_error *));
FUNCTION(llmc_model_load, llmc_error *(const char *, const llmc_load_options *, llmc_model **));
FUNCTION(llmc_model_free, void(llmc_model *));
FUNCTION(llmc_model_info_of, const llmc_model_info *(const llmc_model *));
FUNCTION(llmc_settings_defaults, llmc_error *(const llmc_model *, llmc_settings *));
FUNCTION(llmc_results_at, const llmc_result *(const llmc_results *, size_t));
FUNCTION(llmc_results_free, void(llmc_results *));
FUNCTION(llmc_generate, llmc_error *(llmc_model *, const llmc_request *, size_t,
                                     const llmc_callbacks *, llmc_results **));
FUNCTION(llmc_score, llmc_error *(llmc_model *, const llmc_request *, size_t,
                                  const llmc_callbacks *, llmc_results **));
FUNCTION(llmc_tokenize, llmc_error *(const llmc_model *, const llmc_request *, llmc_results **));
FUNCTION(llmc_detokenize,
         llmc_error *(const llmc_model *, const int32_t *, size_t, llmc_results **));

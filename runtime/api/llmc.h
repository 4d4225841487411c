/* llmc's C API: loads a compiled model, generates and scores. It is C99 and C++.
 *
 * Errors. A function that can fail returns NULL, or an error that the caller frees. On an error it
 * sets its output pointer to NULL. The others must not be given a NULL, unless they free it.
 * On one rank, nothing here prints or exits.
 *
 * Threads. Any thread may call any function. Calls on one model are batched together, so their
 * callbacks may overlap. Callbacks run on the thread that made the call, must return normally, and
 * get LLMC_ERROR_USAGE if they generate or score with their own model. A child of fork must neither
 * use nor free its parent's models.
 *
 * Ranks. A sharded artifact joins the processes that mpirun or srun started, and each of them must
 * make the same calls in the same order. Only rank 0's requests and callbacks count, and the others
 * get no results. If a rank dies, the others print one line and exit.
 *
 * Compatibility. A program that is built against this header compiles and runs with every later
 * release. Structs begin with their `size` and grow only at the end, and zero in a new field keeps
 * the old behaviour. Enums may gain values.
 *
 * Strings are UTF-8. Pointers that you pass are not kept after the call.
 */
#ifndef LLMC_H
#define LLMC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN: C has its own conventions. */

/* Rises whenever this header gains something. */
#define LLMC_API_VERSION 2

/* Starts a struct with its size set and all else zero: llmc_request r = LLMC_INIT(llmc_request); */
#ifdef __cplusplus
#define LLMC_INIT(type)                                                                            \
  ([] {                                                                                            \
    type value = type();                                                                           \
    value.size = sizeof value;                                                                     \
    return value;                                                                                  \
  }())
#else
#define LLMC_INIT(type) {.size = sizeof(type)}
#endif

/* The library's release, such as "0.1.0". */
const char *llmc_version(void);
/* The LLMC_API_VERSION that the library was built with. */
int32_t llmc_api_version(void);
/* The newest artifact format that it reads. */
int32_t llmc_artifact_format(void);

/* ---- Errors ---- */

typedef struct llmc_error llmc_error;

typedef enum llmc_error_kind {
  LLMC_ERROR_USAGE = 1,   /* A mistake in the call, such as a null pointer or a wrong `size`. */
  LLMC_ERROR_LOAD = 2,    /* The artifact, its weights or its device cannot be used. */
  LLMC_ERROR_REQUEST = 3, /* A prompt or a setting was refused. The model is still good. */
  LLMC_ERROR_RUN = 4,     /* The model could not run. Free it. */
  LLMC_ERROR_MEMORY = 5   /* The host ran out of memory. Free the model. */
} llmc_error_kind;

llmc_error_kind llmc_error_kind_of(const llmc_error *error);
/* One line, which lives as long as the error. */
const char *llmc_error_message(const llmc_error *error);
/* Like every free function here, does nothing with NULL. */
void llmc_error_free(llmc_error *error);

/* ---- Models ---- */

typedef struct llmc_model llmc_model;

/* Zero is each field's default. */
typedef struct llmc_load_options {
  size_t size;
  const char *weights;    /* The checkpoint's folder, if not the one that the artifact remembers. */
  const char *adapter;    /* The folder of a PEFT LoRA adapter to apply. */
  int32_t random_weights; /* Nonzero for seeded random weights. */
  int32_t threads;        /* CPU threads. By default LLMC_THREADS, or else one for each core. */
  int64_t cache_tokens;   /* Positions in the KV cache. By default, as free memory allows. */
  void (*on_warning)(void *user, const char *message);
  void (*on_progress)(void *user, int64_t loaded_bytes, int64_t total_bytes);
  void *user;
  const char *chat_template; /* A file with a Jinja template, in place of the checkpoint's. */
  /* More adapters, which a request picks with {"adapter": NAME} in its settings' `more`. */
  const char *const *adapter_names, *const *adapter_folders;
  size_t adapter_count;
  const char *speculate; /* "ngram", or a draft model's artifact. */
  int64_t draft_tokens;  /* The drafts of a step, up to 15. By default, as many as pay. */
} llmc_load_options;

/* An artifact is executable code: load only those that you trust. `options` may be NULL. */
llmc_error *llmc_model_load(const char *path, const llmc_load_options *options, llmc_model **model);
/* No call on the model may be running or waiting. */
void llmc_model_free(llmc_model *model);

typedef struct llmc_model_info {
  size_t size;
  const char *name;
  const char *target; /* "cpu" or "cuda". */
  int64_t parameters;
  int64_t vocabulary;
  int64_t max_batch;   /* Sequences that run at once. A call may have any number. */
  int64_t max_seq_len; /* Prompt plus answer. */
  int32_t rank, ranks; /* This process's place among those that share the model. */
} llmc_model_info;

/* Lives as long as the model. */
const llmc_model_info *llmc_model_info_of(const llmc_model *model);

/* ---- Requests ---- */

typedef enum llmc_early_stopping {
  LLMC_EARLY_STOPPING_HEURISTIC = 0,
  LLMC_EARLY_STOPPING_ALWAYS = 1,
  LLMC_EARLY_STOPPING_NEVER = 2
} llmc_early_stopping;

/* These mean what they mean in transformers. Start from llmc_settings_defaults. */
typedef struct llmc_settings {
  size_t size;
  int64_t max_new_tokens; /* -1 is the checkpoint's max_length, or else 256. */
  int64_t top_k;          /* 0 is off. */
  int64_t num_beams;
  uint64_t seed;     /* With a request's place in the call, decides every draw. */
  float temperature; /* 0 is greedy. */
  float top_p;
  float min_p;
  float repetition_penalty;
  float length_penalty;
  int32_t early_stopping;  /* An llmc_early_stopping. */
  const char *const *stop; /* Texts that end the answer. */
  size_t stop_count;
  const int32_t *eos_tokens;
  size_t eos_token_count; /* With none, an answer goes on to its length. */
  /* NULL, or a JSON object with more of a request's settings, such as {"min_new_tokens": 8}. They
   * hold over the fields above. A "seed" here decides the draws alone, whatever the place. */
  const char *more;
} llmc_settings;

/* Fills `settings`, whose `size` must be set, with the checkpoint's own and a new random seed. Its
 * lists live as long as the model. */
llmc_error *llmc_settings_defaults(const llmc_model *model, llmc_settings *settings);

/* It never grows. */
typedef struct llmc_message {
  const char *role, *content;
} llmc_message;

/* Set one of `text`, `tokens`, `messages` and `conversation`. */
typedef struct llmc_request {
  size_t size;
  const char *text;      /* Gets the special tokens that the tokenizer adds, such as a BOS. */
  const int32_t *tokens; /* Taken as they are. These need no tokenizer. */
  size_t token_count;
  const llmc_message *messages; /* Go through the checkpoint's chat template. */
  size_t message_count;
  const llmc_settings *settings; /* NULL for the defaults. Scoring reads only `more`. */
  /* A JSON object with "messages", which may have tool calls, reasoning and content parts, and
   * perhaps "tools" and "chat_template_kwargs". */
  const char *conversation;
  const char *completion; /* NULL, or text after the prompt, which is then all that is scored. */
} llmc_request;

/* ---- Results ---- */

/* More of an answer. It lives until the callback returns. */
typedef struct llmc_piece {
  size_t size;
  size_t request; /* Its place in the call. */
  const int32_t *tokens;
  size_t token_count;
  const char *text;      /* Whole characters, then a NUL. Empty without a tokenizer. */
  size_t text_size;      /* In bytes. A model can write a NUL of its own. */
  const float *logprobs; /* More of the result's. */
  size_t logprob_count;
} llmc_piece;

/* Either function may be NULL, and cancels the call by returning nonzero. */
typedef struct llmc_callbacks {
  size_t size;
  /* Streams the answers, one after another, in the order of their requests. An answer's pieces join
   * to its result. A beam search comes in one piece. */
  int (*on_piece)(void *user, const llmc_piece *piece);
  /* Asked before every step, so also while a long prompt is read, and while scoring. */
  int (*should_cancel)(void *user);
  void *user;
} llmc_callbacks;

typedef enum llmc_finish {
  LLMC_FINISH_EOS = 1,
  LLMC_FINISH_STOP = 2,
  LLMC_FINISH_LENGTH = 3,
  LLMC_FINISH_SCORED = 4,
  LLMC_FINISH_CANCELLED = 5 /* The result holds the pieces so far, which may be none. */
} llmc_finish;

/* Like llmc_message, it never grows. */
typedef struct llmc_token_logprob {
  int32_t token;
  float logprob;
} llmc_token_logprob;

typedef struct llmc_result {
  size_t size;
  llmc_finish finish;
  const int32_t *prompt; /* The ids that the model read. */
  size_t prompt_count;
  const int32_t *tokens; /* The new ids, with a final EOS or the one that completed a stop text. */
  size_t token_count;
  const char *text; /* Ends before a stop text, with a NUL. NULL without a tokenizer, or a score. */
  size_t text_size;
  /* Natural logarithms. From scoring, for each id of the prompt after the first. From generating
   * with {"logprobs": true}, for each new id. */
  const float *logprobs;
  size_t logprob_count;
  size_t cached_count; /* The ids of the prompt whose state came from an earlier request. */
  const llmc_token_logprob *top_logprobs; /* With {"top_logprobs": N}, N for each of `logprobs`. */
  size_t top_logprob_count;
  /* NULL, or the reply to a conversation as its next turn, in JSON: "content", and any "reasoning"
   * and "tool_calls". */
  const char *message;
} llmc_result;

/* One result for each request of a call. It may outlive the model. */
typedef struct llmc_results llmc_results;

/* NULL past the last. Lives as long as `results`. */
const llmc_result *llmc_results_at(const llmc_results *results, size_t index);
void llmc_results_free(llmc_results *results);

/* ---- Running ---- */

/* Both batch the `count` requests continuously, with those of other threads, and return when all
 * are answered or the call is cancelled, which is no error. One refused request fails the call.
 * `callbacks` may be NULL, and so may `results`. */
llmc_error *llmc_generate(llmc_model *model, const llmc_request *requests, size_t count,
                          const llmc_callbacks *callbacks, llmc_results **results);
llmc_error *llmc_score(llmc_model *model, const llmc_request *requests, size_t count,
                       const llmc_callbacks *callbacks, llmc_results **results);

/* ---- The tokenizer ---- */

/* Each gives one result, and runs no step. The first has only `prompt`: the ids that generating
 * would read. The second has only `text`, with special tokens spelled out. */
llmc_error *llmc_tokenize(const llmc_model *model, const llmc_request *request,
                          llmc_results **results);
llmc_error *llmc_detokenize(const llmc_model *model, const int32_t *tokens, size_t count,
                            llmc_results **results);

/* NOLINTEND */

#ifdef __cplusplus
}
#endif

#endif

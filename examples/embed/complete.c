/* Streams a model's continuation of a prompt, then prints the prompt's log-probability. */
#include <llmc.h>

#include <stdio.h>
#include <stdlib.h>

static void check(llmc_error *error) {
  if (error) {
    fprintf(stderr, "error: %s\n", llmc_error_message(error));
    llmc_error_free(error);
    exit(1);
  }
}

/* Cancels the call if nobody is reading any more. */
static int print(void *stream, const llmc_piece *piece) {
  fwrite(piece->text, 1, piece->text_size, stream);
  return fflush(stream) != 0;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s ARTIFACT PROMPT\n", argv[0]);
    return 2;
  }
  llmc_model *model;
  check(llmc_model_load(argv[1], NULL, &model));

  llmc_settings settings = LLMC_INIT(llmc_settings);
  check(llmc_settings_defaults(model, &settings));
  settings.max_new_tokens = 24;

  llmc_request request = LLMC_INIT(llmc_request);
  request.text = argv[2];
  request.settings = &settings;

  llmc_callbacks callbacks = LLMC_INIT(llmc_callbacks);
  callbacks.on_piece = print;
  callbacks.user = stdout;
  check(llmc_generate(model, &request, 1, &callbacks, NULL));

  llmc_results *results;
  check(llmc_score(model, &request, 1, NULL, &results));
  /* Under mpirun, only rank 0 has one. */
  const llmc_result *result = llmc_results_at(results, 0);
  if (result) {
    double sum = 0;
    for (size_t i = 0; i < result->logprob_count; ++i)
      sum += result->logprobs[i];
    printf("\nlog-probability of the prompt: %.3f\n", sum);
  }
  llmc_results_free(results);
  llmc_model_free(model);
  return 0;
}

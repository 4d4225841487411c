#include "runtime/server/Metrics.h"

#include <algorithm>

namespace llmc::server {
namespace {

std::string headOf(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP llmc_{0} {2}\n# TYPE llmc_{0} {1}\n", name, type, help);
}

std::string single(std::string_view name, std::string_view help, auto value) {
  return headOf(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("llmc_{} {}\n", name, value);
}

} // namespace

Histogram::Histogram(double least, double most) {
  double power = least;
  while (power < most / 2) {
    bounds_.insert(bounds_.end(), {power, 2.5 * power, 5 * power});
    power *= 10;
  }
  counts_.resize(bounds_.size() + 1);
}

void Histogram::add(double value) {
  ++counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()];
  sum_ += value;
}

std::string Histogram::text(std::string_view name, std::string_view help) const {
  std::string text = headOf(name, "histogram", help);
  int64_t count = 0;
  for (size_t index = 0; index < counts_.size(); ++index)
    text += fmt::format("llmc_{}_bucket{{le=\"{}\"}} {}\n", name,
                        index < bounds_.size() ? fmt::format("{:g}", bounds_[index]) : "+Inf",
                        count += counts_[index]);
  return text + fmt::format("llmc_{0}_sum {1}\nllmc_{0}_count {2}\n", name, sum_, count);
}

std::string Metrics::text(const EngineLoad &load, int64_t open) const {
  const int64_t running = std::min(load.runningRequests, open);
  std::string text =
      single("num_requests_running", "Requests that have a batch slot.", running) +
      single("num_requests_waiting", "Requests that wait for one.", open - running) +
      single("kv_cache_usage_perc", "The share of the cache that requests hold, from 0 to 1.",
             static_cast<double>(load.pagesInUse) / std::max<double>(load.pages, 1)) +
      single("num_preemptions_total", "Times that a request gave up its cache.", load.evictions) +
      single("prompt_tokens_total", "Tokens in the prompts of ended requests.", promptTokens) +
      single("prompt_tokens_cached_total", "Those of them that were not computed again.",
             cachedTokens) +
      single("generation_tokens_total", "New tokens.", generatedTokens) +
      single("spec_decode_num_draft_tokens_total", "Drafts that ended requests have run.",
             drafts.drafted) +
      single("spec_decode_num_accepted_tokens_total", "Those of them that were accepted.",
             drafts.accepted) +
      headOf("request_success_total", "counter", "Ended requests.");
  for (const auto &[reason, count] : endings)
    text += fmt::format("llmc_request_success_total{{finished_reason=\"{}\"}} {}\n", reason, count);
  return text + firstToken.text("time_to_first_token_seconds", "From a request's arrival.") +
         betweenTokens.text("inter_token_latency_seconds", "From one token to the next.") +
         wholeRequest.text("e2e_request_latency_seconds", "From a request's arrival to its end.") +
         promptLengths.text("request_prompt_tokens", "Tokens in a prompt.") +
         answerLengths.text("request_generation_tokens", "Tokens in an answer.");
}

} // namespace llmc::server

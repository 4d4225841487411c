#include "compiler/Import/Source/HubClient.h"

#include "compiler/Import/Source/FileHash.h"
#include "compiler/Import/Source/HubErrors.h"
#include "compiler/Import/Source/Retries.h"
#include "runtime/base/Json.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <thread>
#include <unistd.h>

namespace llmc {
namespace fs = std::filesystem;
namespace {

constexpr size_t kMaxListingBytes = 32 << 20;
constexpr int kMaxRedirects = 10;
constexpr std::chrono::seconds kLongestWait(600);

/// Drops the quotes and a weak tag's mark. Empty unless the rest is fit to name a file.
std::string blobName(std::string etag) {
  if (etag.starts_with("W/"))
    etag.erase(0, 2);
  std::erase(etag, '"');
  const bool plain =
      std::ranges::all_of(etag, [](unsigned char c) { return std::isalnum(c) || c == '-'; });
  return plain && etag.size() <= 128 ? etag : "";
}

} // namespace

HubClient::HubClient(const HubSettings &settings, std::string repository,
                     const ImportOptions &options)
    : http_(settings.http), endpoint_(settings.http.origin), repository_(std::move(repository)),
      options_(options) {}

Status HubClient::explain(const Result<HttpResponse> &outcome) {
  if (!outcome.ok()) {
    unavailable_ = true;
    return outcome.status();
  }
  const std::string code = outcome->header("x-error-code");
  unavailable_ = code != "RevisionNotFound" && code != "EntryNotFound";
  return outcome->succeeded() ? fail("the connection closed")
                              : explainRefusal(*outcome, http_.settings(), repository_);
}

Status HubClient::waitToRetry(const Result<HttpResponse> &outcome, int retry) {
  Status problem = explain(outcome);
  const bool worthRetrying =
      outcome.ok() ? outcome->succeeded() || mayPass(outcome->status) : http_.lostConnection();
  if (!worthRetrying || retry == kMaxRetries)
    return problem;
  const std::chrono::seconds wait =
      (outcome.ok() ? requestedWait(*outcome) : std::nullopt).value_or(backoff(retry));
  if (wait > kLongestWait)
    return fail("{}; it asks for a wait of {} s", problem.message(), wait.count());
  if (options_.warn)
    options_.warn(fmt::format("{}; retry {} of {} in {} s", problem.message(), retry + 1,
                              kMaxRetries, wait.count()));
  std::this_thread::sleep_for(wait);
  unavailable_ = false;
  return {};
}

Result<HttpResponse> HubClient::ask(const std::function<Result<HttpResponse>()> &request) {
  for (int retry = 0;; ++retry) {
    Result<HttpResponse> outcome = request().within("cannot reach " + endpoint_);
    if (outcome.ok() && (outcome->succeeded() || !outcome->redirect.empty()))
      return outcome;
    if (!retrying_)
      return explain(outcome);
    LLMC_TRY(waitToRetry(outcome, retry));
  }
}

Result<HubListing> HubClient::list(const std::string &revision) {
  std::string text;
  const auto collect = [&](const HttpResponse &, std::string_view piece) {
    text += piece;
    return text.size() <= kMaxListingBytes
               ? Status()
               : fail("the list of files is longer than the limit of {} bytes", kMaxListingBytes);
  };
  const std::string url =
      fmt::format("{}/api/models/{}/revision/{}", endpoint_, repository_, escapeUrlPart(revision));
  const auto request = [&] {
    text.clear();
    return http_.get(url, 0, collect);
  };
  LLMC_TRY(ask(request).status());

  unavailable_ = true; // What is no listing comes from something else, such as a captive portal.
  LLMC_ASSIGN(const Json json, parseJson(text).within(url));
  const auto commit = json.find("sha"), files = json.find("siblings");
  if (commit == json.end() || !commit->is_string() || !isHash(commit->get<std::string>()) ||
      files == json.end() || !files->is_array())
    return fail("{} gave no commit and list of files", url);
  unavailable_ = false;
  HubListing listing{commit->get<std::string>()};
  for (const Json &file : *files)
    if (const auto name = file.find("rfilename");
        name != file.end() && name->is_string() && staysInside(name->get<std::string>()))
      listing.files.insert(name->get<std::string>());
  return listing;
}

Result<HubClient::RemoteFile> HubClient::describe(const std::string &commit,
                                                  const std::string &name) {
  RemoteFile file{name, fmt::format("{}/{}/resolve/{}", endpoint_, repository_, commit)};
  for (const fs::path &part : fs::path(name))
    file.url += "/" + escapeUrlPart(part.string());

  // The redirect to a large file's storage says all there is to know; other redirects are followed.
  HttpResponse response{.redirect = file.url};
  std::string url, etag, size;
  for (int hop = 0; size.empty() && !response.redirect.empty() && hop <= kMaxRedirects; ++hop) {
    url = response.redirect;
    LLMC_ASSIGN(response, ask([&] { return http_.head(url); }));
    if (etag.empty())
      etag = response.header("x-linked-etag");
    size = response.header("x-linked-size");
  }
  if (!response.succeeded() && (size.empty() || response.redirect.empty()))
    return explain(response);
  if (size.empty())
    size = response.header("content-length");

  file.etag = blobName(etag.empty() ? response.header("etag") : etag);
  // The storage's own ETag can look like a hash and be none.
  file.etagIsHash = isHash(file.etag) && (!etag.empty() || url.starts_with(endpoint_ + "/"));
  const auto parsed = std::from_chars(size.data(), size.data() + size.size(), file.bytes);
  if (file.etag.empty() || parsed.ec != std::errc() || file.bytes < 0)
    return fail("{} gave no usable ETag and size", endpoint_);
  return file;
}

Status HubClient::readRange(const RemoteFile &file, int64_t offset, int64_t count,
                            void *destination) {
  for (int retry = 0;; ++retry) {
    int64_t done = 0, passed = 0;
    const auto store = [&](const HttpResponse &response, std::string_view piece) {
      // A server that has no ranges sends the whole file.
      const int64_t skipped =
          response.status == 200 ? std::min(offset - passed, std::ssize(piece)) : 0;
      passed += skipped;
      done += piece.copy(static_cast<char *>(destination) + done, count - done, skipped);
      return done < count ? Status() : fail("the rest is not needed");
    };
    const Result<HttpResponse> outcome = http_.get(file.url, offset, store, offset + count - 1);
    if (done == count)
      return {};
    LLMC_TRY(retrying_ ? waitToRetry(outcome, retry) : explain(outcome));
  }
}

Result<HttpResponse> HubClient::append(const RemoteFile &file, int output, int64_t &done) {
  bool first = true;
  const auto store = [&](const HttpResponse &response, std::string_view piece) -> Status {
    if (std::exchange(first, false) && response.status == 200)
      done = 0;
    if (done + std::ssize(piece) > file.bytes) {
      done = 0;
      return fail("the hub sent more than the {} bytes that it announced", file.bytes);
    }
    while (!piece.empty()) {
      const ssize_t written = pwrite(output, piece.data(), piece.size(), done);
      if (written < 0)
        return fail("cannot write to the cache: {}", std::strerror(errno));
      piece.remove_prefix(written);
      done += written;
    }
    if (options_.progress)
      options_.progress(file.name, done, file.bytes);
    return {};
  };
  return http_.get(file.url, done, store);
}

Status HubClient::download(const RemoteFile &file, const fs::path &partial) {
  std::error_code error;
  const uintmax_t kept = fs::file_size(partial, error);
  int64_t done = error || kept > uintmax_t(file.bytes) ? 0 : int64_t(kept);
  const fs::space_info space = fs::space(partial.parent_path(), error);
  if (!error && space.available < uintmax_t(file.bytes - done))
    return fail("it needs {} bytes, but {} has {} free; HF_HUB_CACHE can name another place",
                file.bytes - done, partial.parent_path().string(), space.available);
  const std::unique_ptr<FILE, int (*)(FILE *)> output(
      std::fopen(partial.c_str(), done > 0 ? "r+e" : "we"), std::fclose);
  if (!output)
    return fail("cannot write {}: {}", partial.string(), std::strerror(errno));
  const int descriptor = fileno(output.get());

  Status status;
  int64_t furthest = done;
  for (int retry = 0; done < file.bytes && status.ok();) {
    const Result<HttpResponse> outcome = append(file, descriptor, done);
    // A connection that brought new bytes before it dropped costs neither a wait nor a retry.
    if (done > furthest)
      retry = 0;
    else if (done < file.bytes)
      status = waitToRetry(outcome, retry++);
    furthest = std::max(furthest, done);
  }
  if (ftruncate(descriptor, done) != 0 || fsync(descriptor) != 0)
    return fail("cannot write {}: {}", partial.string(), std::strerror(errno));
  if (done < file.bytes)
    return fail("the download stopped at {} of {} bytes ({}); run the command again to resume",
                done, file.bytes, status.message());
  return {};
}

Status HubClient::downloadAndCheck(const RemoteFile &file, const fs::path &partial) {
  // Twice, because the fault may lie in what an earlier run left.
  for (int attempt = 0; attempt < 2; ++attempt) {
    LLMC_TRY(download(file, partial));
    if (!file.etagIsHash)
      return {};
    LLMC_ASSIGN(const bool intact, hasHash(partial, file.etag));
    if (intact)
      return {};
    std::error_code ignored;
    fs::remove(partial, ignored);
  }
  return fail("the download is corrupt: twice it did not have the hash that the hub gives, {}",
              file.etag);
}

Status HubClient::fetch(const HubCache &cache, const std::string &commit, const std::string &file) {
  if (std::error_code ignored; fs::exists(cache.snapshot(commit) / file, ignored))
    return {};
  LLMC_ASSIGN(const RemoteFile remote, describe(commit, file).within(file));
  const auto complete = [&](const fs::path &partial) { return downloadAndCheck(remote, partial); };
  return cache.add(commit, file, remote.etag, complete).within(file);
}

} // namespace llmc

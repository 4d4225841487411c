// The two things asked of a Hugging Face hub: what a revision holds, and a file of it.
#pragma once

#include "compiler/Import/ImportOptions.h"
#include "compiler/Import/Source/HubCache.h"
#include "compiler/Import/Source/HubSettings.h"

#include <set>

namespace llmc {

struct HubListing {
  std::string commit;
  std::set<std::string> files; ///< Without those whose names could leave a folder.
};

class HubClient {
public:
  /// Borrows `options`.
  HubClient(const HubSettings &settings, std::string repository, const ImportOptions &options);

  /// Off while a cached copy would do. A download that has begun is retried in any case.
  void setRetrying(bool retrying) { retrying_ = retrying; }

  Result<HubListing> list(const std::string &revision);

  /// Puts `file` in the cache's snapshot unless it is there. Resumes an interrupted download.
  Status fetch(const HubCache &cache, const std::string &commit, const std::string &file);

  struct RemoteFile {
    std::string name, url, etag;
    bool etagIsHash = false;
    int64_t bytes = 0;
  };
  Result<RemoteFile> describe(const std::string &commit, const std::string &file);
  /// Keeps nothing in the cache.
  Status readRange(const RemoteFile &file, int64_t offset, int64_t count, void *destination);

  /// Whether the last failure was the hub's not serving us, and no fault in what it served.
  bool wasUnavailable() const { return unavailable_; }

private:
  Status downloadAndCheck(const RemoteFile &file, const std::filesystem::path &partial);
  Status download(const RemoteFile &file, const std::filesystem::path &partial);
  /// Appends what one request brings to `output`, which holds `done` bytes.
  Result<HttpResponse> append(const RemoteFile &file, int output, int64_t &done);
  /// Makes `request` until it is answered with a success or a redirect.
  Result<HttpResponse> ask(const std::function<Result<HttpResponse>()> &request);
  /// What went wrong with a request. Also notes whether the hub was unavailable.
  Status explain(const Result<HttpResponse> &outcome);
  /// Waits before a retry, which counts from 0. Fails if there is to be none.
  Status waitToRetry(const Result<HttpResponse> &outcome, int retry);

  HttpClient http_;
  std::string endpoint_, repository_;
  const ImportOptions &options_;
  bool retrying_ = true;
  bool unavailable_ = false;
};

} // namespace llmc

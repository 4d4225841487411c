#include "compiler/Import/Source/Http.h"

#include "compiler/Import/Source/Curl.h"

#include <algorithm>

namespace llmc {
namespace {

constexpr long kConnectSeconds = 15;
constexpr long kMaxRedirects = 10;
constexpr size_t kMaxErrorBodyBytes = 64 << 10;
constexpr CURLcode kLostConnection[] = {
    CURLE_COULDNT_CONNECT, CURLE_SSL_CONNECT_ERROR, CURLE_OPERATION_TIMEDOUT, CURLE_GOT_NOTHING,
    CURLE_SEND_ERROR,      CURLE_RECV_ERROR,        CURLE_PARTIAL_FILE,       CURLE_HTTP2,
    CURLE_HTTP2_STREAM,    CURLE_WEIRD_SERVER_REPLY};

struct Transfer {
  const Curl &curl;
  CURL *handle;
  const HttpClient::Receiver *receive;
  HttpResponse response;
  Status status;
};

size_t onBody(char *data, size_t /*one*/, size_t count, void *context) {
  auto &transfer = *static_cast<Transfer *>(context);
  transfer.curl.getInfo(transfer.handle, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  if (transfer.receive && transfer.response.succeeded())
    transfer.status = (*transfer.receive)(transfer.response, {data, count});
  else if (transfer.response.errorBody.size() < kMaxErrorBodyBytes)
    transfer.response.errorBody.append(data, count);
  return transfer.status.ok() ? count : 0;
}

void readHeaders(const Curl &curl, CURL *handle, HttpResponse &response) {
  curl.getInfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
  for (curl_header *header = nullptr;
       (header = curl.nextHeader(handle, CURLH_HEADER, -1, header));) {
    std::string name = header->name;
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    response.headers[name] = header->value;
  }
  char *redirect = nullptr;
  curl.getInfo(handle, CURLINFO_REDIRECT_URL, &redirect);
  response.redirect = redirect ? redirect : "";
}

} // namespace

std::string HttpResponse::header(const std::string &name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Result<HttpResponse> HttpClient::head(const std::string &url) { return perform(url, "", nullptr); }

Result<HttpResponse> HttpClient::get(const std::string &url, int64_t firstByte,
                                     const Receiver &receive, std::optional<int64_t> lastByte) {
  const std::string range =
      fmt::format("{}-{}", firstByte, lastByte ? std::to_string(*lastByte) : "");
  return perform(url, firstByte > 0 || lastByte ? range : "", &receive);
}

Result<HttpResponse> HttpClient::perform(const std::string &url, const std::string &range,
                                         const Receiver *receive) {
  LLMC_TRY(loadCurl().status());
  const Curl &curl = *loadCurl();
  if (!handle_)
    handle_ = {curl.init(), curl.cleanup};
  CURL *handle = handle_.get();
  if (receive) {
    curl.setOption(handle, CURLOPT_FOLLOWLOCATION, 1L);
    curl.setOption(handle, CURLOPT_MAXREDIRS, kMaxRedirects);
  } else {
    curl.setOption(handle, CURLOPT_NOBODY, 1L);
  }
  if (!range.empty())
    curl.setOption(handle, CURLOPT_RANGE, range.c_str());

  Transfer transfer{curl, handle, receive};
  char reason[CURL_ERROR_SIZE] = "";
  curl.setOption(handle, CURLOPT_URL, url.c_str());
  curl.setOption(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  curl.setOption(handle, CURLOPT_USERAGENT, "llmc/" LLMC_VERSION);
  curl.setOption(handle, CURLOPT_ERRORBUFFER, reason);
  curl.setOption(handle, CURLOPT_NOSIGNAL, 1L);
  curl.setOption(handle, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl.setOption(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl.setOption(handle, CURLOPT_LOW_SPEED_TIME, settings_.stallSeconds);
  curl.setOption(handle, CURLOPT_BUFFERSIZE, long{CURL_MAX_READ_SIZE});
  curl.setOption(handle, CURLOPT_WRITEFUNCTION, onBody);
  curl.setOption(handle, CURLOPT_WRITEDATA, &transfer);
  if (!settings_.certificateFile.empty())
    curl.setOption(handle, CURLOPT_CAINFO, settings_.certificateFile.c_str());
  if (!settings_.token.empty() && url.starts_with(settings_.origin + "/")) {
    curl.setOption(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl.setOption(handle, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }

  const CURLcode code = curl.perform(handle);
  lostConnection_ = std::ranges::count(kLostConnection, code) > 0;
  if (code == CURLE_OK)
    readHeaders(curl, handle, transfer.response);
  curl.reset(handle); // Keeps the connection.
  LLMC_TRY(transfer.status);
  if (code != CURLE_OK)
    return fail("{}", *reason ? reason : curl.describe(code));
  return std::move(transfer.response);
}

std::string escapeUrlPart(std::string_view text) {
  std::string escaped;
  for (const unsigned char c : text)
    if (std::isalnum(c) || c == '-' || c == '.' || c == '_' || c == '~')
      escaped += static_cast<char>(c);
    else
      escaped += fmt::format("%{:02X}", c);
  return escaped;
}

} // namespace llmc

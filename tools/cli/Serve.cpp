#include "tools/cli/Serve.h"

#include "runtime/base/Files.h"
#include "runtime/server/Server.h"
#include "tools/cli/RankProcess.h"
#include "tools/cli/terminal/Output.h"

#include <csignal>

namespace llmc {
namespace {

/// No flag takes the key itself, since other users can read a command line.
Result<std::string> readKey(const std::string &file) {
  constexpr uint64_t kMaxKeyBytes = 4096;
  const char *variable = std::getenv("LLMC_API_KEY");
  if (file.empty() && !variable)
    return std::string();
  LLMC_ASSIGN(std::string key, file.empty() ? std::string(variable) : readFile(file, kMaxKeyBytes));
  if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF"; key.starts_with(kByteOrderMark))
    key.erase(0, kByteOrderMark.size());
  key.erase(key.find_last_not_of(" \t\r\n") + 1);
  key.erase(0, key.find_first_not_of(" \t\r\n"));
  if (key.empty() || std::ranges::any_of(key, [](char each) { return each < ' ' || each > '~'; }))
    return fail("{} must hold one key, as a line of ASCII", file.empty() ? "LLMC_API_KEY" : file);
  return key;
}

} // namespace

Status serve(const ServeOptions &options) {
  LLMC_TRY(options.settings.check());
  if (!speaksForJob()) {
    // A launcher signals every rank, and rank 0 still needs the others for its running requests.
    std::signal(SIGTERM, SIG_IGN);
    std::signal(SIGINT, SIG_IGN);
    return followFirstRank(options.model);
  }
  server::ServerSettings settings{.access = {.hosts = options.hosts, .origins = options.origins},
                                  .mostOpen = options.maxQueue};
  LLMC_ASSIGN(settings.access.key, readKey(options.keyFile));
  LLMC_ASSIGN(auto http, server::HttpServer::listen(options.host, options.port));
  settings.access.isLoopback = http->isLoopback();
  if (!http->isLoopback() && settings.access.key.empty())
    return fail("--host {} can be reached from other machines, so it needs a key; give "
                "--api-key-file FILE, or set LLMC_API_KEY",
                options.host);
  settings.access.hosts.push_back(options.host);

  LLMC_ASSIGN(const auto model, loadModel(options.model, TextOptions{options.templateFile}));
  server::Offer &offer = settings.offer;
  LLMC_ASSIGN(offer.defaults, resolveSettings(*model, options.settings));
  offer.adapters = model->adapterNames();
  offer.model = !options.name.empty()           ? options.name
                : !options.model.source.empty() ? options.model.source
                                                : model->artifact().modelName;
  if (std::ranges::count(offer.adapters, offer.model) > 0)
    return fail("an adapter has the model's own name, {}; give it another", offer.model);
  printNote(fmt::format("serving {} at {}/v1", offer.model, http->url()));
  return server::serve(*model, std::move(http), settings);
}

} // namespace llmc

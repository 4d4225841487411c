// llmc's side of compare.py. It reads {"tokens", "templates", "requests"}, and writes a line for
// each template: a list with the {"text"} or the {"error"} of each request.
#include "runtime/text/ChatTemplate.h"
#include "runtime/text/Conversation.h"

#include <iostream>

namespace llmc {
namespace {

Result<std::string> render(const Result<std::unique_ptr<ChatTemplate>> &chat,
                           const OrderedJson &request) {
  LLMC_TRY(chat.status());
  LLMC_ASSIGN(const Conversation conversation, readConversation(request));
  return (*chat)->render(conversation, request.at("add_generation_prompt").get<bool>());
}

} // namespace
} // namespace llmc

int main() {
  using namespace llmc;
  const OrderedJson job = OrderedJson::parse(std::cin);
  for (const OrderedJson &source : job.at("templates")) {
    const auto chat = parseChatTemplate(source.get<std::string>(), Json(job.at("tokens")));
    Json answers = Json::array();
    for (const OrderedJson &request : job.at("requests")) {
      const Result<std::string> text = render(chat, request);
      answers.push_back(text.ok() ? Json{{"text", *text}}
                                  : Json{{"error", text.status().message()}});
    }
    std::cout << answers.dump() << '\n';
  }
}

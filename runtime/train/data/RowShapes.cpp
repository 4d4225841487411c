#include "runtime/train/data/RowShapes.h"

#include "runtime/text/Conversation.h"
#include "runtime/text/Unicode.h"
#include "runtime/train/data/Columns.h"
#include "runtime/train/data/TextFile.h"

namespace llmc {
namespace {

std::vector<std::string> namesOf(const OrderedJson &row) {
  std::vector<std::string> names;
  for (const auto &member : row.get_ref<const OrderedJson::object_t &>())
    names.push_back(member.first);
  return names;
}

/// Empty unless there is a string.
std::string_view textIn(const OrderedJson &object, std::string_view key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string())
    return {};
  return found->get_ref<const std::string &>();
}

bool isFilled(const OrderedJson &fields, std::string_view key, bool fromTable) {
  return fields.contains(key) && !(fromTable && isBlankText(textIn(fields, key)));
}

Status checkText(const OrderedJson &fields, const char *key) {
  if (!fields.contains(key))
    return fail(R"("{}" is missing from {})", key, orderedJsonExcerpt(fields));
  if (!fields[key].is_string())
    return fail("{}: expected a string, found {}", key, orderedJsonExcerpt(fields[key]));
  return {};
}

/// A table holds a list or an object as JSON in a cell, and so do many data sets.
Status parseIfText(OrderedJson &fields, const char *key) {
  if (!fields.contains(key) || !fields[key].is_string())
    return {};
  const std::string text = fields[key];
  Result<OrderedJson> value = parseOrderedJsonLine(isBlankText(text) ? "null" : text);
  if (!value.ok())
    return fail("{}: expected JSON, found {}: {}", key, excerpt(text), value.status().message());
  fields[key] = *std::move(value);
  return {};
}

/// The key that marks the shape, or nothing.
Result<std::string_view> findShape(const OrderedJson &fields, bool fromTable) {
  std::string_view shape;
  for (const char *key : {"text", "tokens", "completion", "messages"}) {
    if (!isFilled(fields, key, fromTable))
      continue;
    if (!shape.empty())
      return fail(R"(the row has both "{0}" and "{1}"; choose one, as with --columns {1}={1})",
                  shape, key);
    shape = key;
  }
  if (shape.empty() && isFilled(fields, "conversations", fromTable))
    shape = "conversations";
  if (shape.empty() && isFilled(fields, "output", fromTable) && fields.contains("instruction"))
    shape = "output";
  return shape;
}

/// Unpaired preference data marks the answers that are to be avoided.
Status checkNotRejected(const OrderedJson &row) {
  for (const auto &[name, value] : row.get_ref<const OrderedJson::object_t &>())
    if (sameName(name, "label") &&
        (value == false || (value.is_string() && sameName(value.get<std::string>(), "false"))))
      return fail(R"("label" is false, which in preference data marks a bad answer; remove such )"
                  "rows, or learn all with --columns completion=completion");
  return {};
}

/// ShareGPT has "from" and "value", and its own names for the roles.
void renameShareGptKeys(OrderedJson &message) {
  if (message.contains("role") || textIn(message, "from").empty())
    return;
  std::string role = message["from"];
  for (const auto &[own, usual] : {std::pair{"human", "user"},
                                   {"gpt", "assistant"},
                                   {"chatgpt", "assistant"},
                                   {"observation", "tool"}})
    if (sameName(role, own))
      role = usual;
  OrderedJson renamed = OrderedJson::object({{"role", role}});
  for (auto &[key, value] : message.get_ref<OrderedJson::object_t &>())
    if (key != "from")
      renamed[key == "value" ? "content" : key] = std::move(value);
  message = std::move(renamed);
}

bool hasHistory(const OrderedJson &row) {
  for (const auto &[name, value] : row.get_ref<const OrderedJson::object_t &>()) {
    if (!sameName(name, "history"))
      continue;
    const std::string_view text = textIn(row, name);
    if (value.is_array() ? !value.empty() : !isBlankText(text) && text != "[]")
      return true;
  }
  return false;
}

bool holdsMessages(std::string_view cell) {
  return cell.starts_with("[{") && (cell.find("\"role\"") != std::string_view::npos ||
                                    cell.find("'role'") != std::string_view::npos);
}

} // namespace

/// Under their standard keys. Tables that are exported as JSON have null for an empty cell.
Result<OrderedJson> RowShapes::pickFields(const OrderedJson &row, const ColumnMap &columns,
                                          bool anyCase) {
  OrderedJson fields = OrderedJson::object();
  for (const RowKey &key : rowKeys()) {
    const auto mapped = columns.find(key.name);
    const std::string_view column =
        mapped == columns.end() ? key.name : std::string_view(mapped->second);
    // A column that the map gives to another key is not also read under its own name.
    if (mapped == columns.end() && std::ranges::any_of(columns, [&](const auto &entry) {
          return sameName(entry.second, column);
        }))
      continue;
    const OrderedJson *found = nullptr;
    int best = 0, ties = 0;
    for (const auto &[name, value] : row.get_ref<const OrderedJson::object_t &>()) {
      // Only a name that the user gave chooses between two that differ in case.
      const bool exact = name == column && (mapped != columns.end() || !anyCase);
      const int fit = exact ? 2 : anyCase && sameName(name, column) ? 1 : 0;
      if (fit > best) {
        found = &value;
        best = fit;
        ties = 0;
      }
      ties += found && fit == best ? 1 : 0;
    }
    if (ties > 1)
      return fail("{} columns are called {}; rename all but one", ties, excerpt(column));
    if (found && mapped != columns.end())
      columnsSeen_.insert(mapped->second);
    if (found && !found->is_null())
      fields[key.name] = *found;
  }
  return fields;
}

Result<OrderedJson> RowShapes::standardize(const OrderedJson &row, bool fromTable) {
  if (!row.is_object())
    return fail("expected an object, found {}", orderedJsonExcerpt(row));
  promptWasEmpty_ = false;
  if (!mapsFile_) {
    const std::vector<std::string> names = namesOf(row);
    mapsFile_ = !missingColumn(options_.columns, names);
    // A row with only some of them is misspelt or incomplete, and no row of another kind of file.
    if (!mapsFile_ && std::ranges::any_of(options_.columns, [&](const auto &entry) {
          return !sameName(entry.first, entry.second) && hasName(names, entry.second);
        }))
      return refuse(names);
  }
  const ColumnMap none, &columns = mapsFile_ ? options_.columns : none;

  const bool anyCase = fromTable || !columns.empty();
  LLMC_ASSIGN(OrderedJson fields, pickFields(row, columns, anyCase));
  std::string_view shape = shapeOf(columns);
  if (shape.empty()) {
    LLMC_ASSIGN(shape, findShape(fields, fromTable));
  }
  // In JSON, a key in another case counts only where none has the usual one.
  if (!anyCase && shape.empty()) {
    LLMC_ASSIGN(fields, pickFields(row, columns, true));
    LLMC_ASSIGN(shape, findShape(fields, fromTable));
  } else if (!anyCase) {
    if (const Result<OrderedJson> others = pickFields(row, columns, true); others.ok())
      for (const auto &[key, value] : others->get_ref<const OrderedJson::object_t &>())
        fields.emplace(key, OrderedJson(value));
  }
  if (shape.empty() || !isFilled(fields, shape, fromTable)) {
    const std::vector<std::string> names = namesOf(row);
    if (fromTable && std::ranges::any_of(rowKeys(), [&](const RowKey &key) {
          return key.shape == key.name && fields.contains(key.name);
        }))
      return OrderedJson();
    return refuse(names);
  }

  if (const char *key = shape == "output" ? "instruction" : "prompt";
      shape == "output" || shape == "completion")
    promptWasEmpty_ =
        fields.contains(key) && fields[key].is_string() && isBlankText(textIn(fields, key));
  if (shape == "conversations")
    return fromMessages(std::move(fields), "conversations");
  if (shape == "output") {
    if (hasHistory(row))
      return fail(R"(the turns in "history" are not read; write the row as "messages")");
    return fromAlpaca(std::move(fields));
  }
  // Beside the other shapes, it is as often the name of what wrote the row.
  if (!columns.contains("system")) {
    if ((shape == "messages" || shape == "completion") && !isBlankText(textIn(fields, "system")) &&
        !std::exchange(warnedOfSystem_, true))
      options_.warn(
          R"("system" is not read in these rows; for that, pass --columns system=system)");
    fields.erase("system");
  }
  if (shape == "messages")
    return fromMessages(std::move(fields), "messages");
  if (shape == "completion") {
    if (!columns.contains("completion"))
      LLMC_TRY(checkNotRejected(row));
    return fromPair(std::move(fields), fromTable);
  }
  if (shape == "text" && columns.empty() && fields.contains("instruction") &&
      fields.contains("output") && !std::exchange(warnedOfText_, true))
    options_.warn(R"(rows have both "text" and "output", and all of the text is learnt; to learn )"
                  "the outputs, pass --columns output=output");
  LLMC_TRY(shape == "text" ? checkText(fields, "text") : parseIfText(fields, "tokens"));
  OrderedJson only = OrderedJson::object();
  only[std::string(shape)] = std::move(fields[std::string(shape)]);
  return only;
}

Result<OrderedJson> RowShapes::fromPair(OrderedJson fields, bool fromTable) {
  bool isChat = options_.chat;
  for (const char *key : {"prompt", "completion"}) {
    if (fromTable && holdsMessages(textIn(fields, key)))
      LLMC_TRY(parseIfText(fields, key));
    if (fields.contains(key) && fields[key].is_array())
      isChat = true;
    else
      LLMC_TRY(checkText(fields, key));
  }
  if (!isChat && !isBlankText(textIn(fields, "system")))
    return fail("the row has a system message, which needs --chat");
  if (!isChat)
    return OrderedJson::object(
        {{"prompt", fields["prompt"]}, {"completion", fields["completion"]}});

  if (const OrderedJson &answer = fields["completion"];
      answer.is_array() && !answer.empty() && sameName(textIn(answer[0], "role"), "user") &&
      !textIn(fields, "prompt").empty() && textIn(answer[0], "content") == textIn(fields, "prompt"))
    return fail(
        "the completion holds the prompt too; read it alone, as with --columns messages=chosen");

  OrderedJson messages = OrderedJson::array();
  for (const auto &[key, role] : {std::pair{"prompt", "user"}, {"completion", "assistant"}}) {
    if (fields[key].is_string()) {
      messages.push_back(chatMessage(role, textIn(fields, key)));
      continue;
    }
    for (OrderedJson &message : fields[key]) {
      renameShareGptKeys(message);
      if (sameName(key, "prompt") && sameName(textIn(message, "role"), "assistant"))
        message["weight"] = 0;
      messages.push_back(std::move(message));
    }
  }
  fields["messages"] = std::move(messages);
  return fromMessages(std::move(fields), "messages");
}

Result<OrderedJson> RowShapes::fromAlpaca(OrderedJson fields) {
  fields.emplace("input", "");
  for (const char *key : {"instruction", "input", "output"})
    LLMC_TRY(checkText(fields, key));
  const std::string instruction = fields["instruction"], input = fields["input"];
  const bool hasInput = !isBlankText(input);
  // Without a chat template, this is the prompt that models are tuned with on such rows.
  fields["prompt"] =
      options_.chat
          ? instruction + (hasInput ? "\n\n" + input : "")
          : fmt::format("Below is an instruction that describes a task{}. Write a response that "
                        "appropriately completes the request.\n\n### Instruction:\n{}\n\n{}"
                        "### Response:\n",
                        hasInput ? ", paired with an input that provides further context" : "",
                        instruction, hasInput ? "### Input:\n" + input + "\n\n" : "");
  const std::string output = fields["output"];
  fields["completion"] = output;
  return fromPair(std::move(fields), false);
}

Result<OrderedJson> RowShapes::fromMessages(OrderedJson fields, const char *key) {
  OrderedJson row = OrderedJson::object();
  for (const char *name : {key, "tools", "chat_template_kwargs"}) {
    LLMC_TRY(parseIfText(fields, name));
    row[name == key ? "messages" : name] = std::move(fields[name]);
  }
  sawConversation_ = true;
  OrderedJson &messages = row["messages"];
  if (!messages.is_array() || messages.empty())
    return row;
  for (OrderedJson &message : messages)
    renameShareGptKeys(message);
  if (sameName(textIn(messages[0], "role"), "system"))
    return row;
  if (const std::string_view system = textIn(fields, "system"); !isBlankText(system))
    messages.insert(messages.begin(), chatMessage("system", system));
  else
    systemApplied_ = true;
  return row;
}

int RowShapes::countKnown(const std::vector<std::string> &names) const {
  const auto hasShape = [&](std::string_view shape, const ColumnMap &columns) {
    int count = 0;
    for (const RowKey &key : rowKeys()) {
      if (key.shape != shape || !key.required)
        continue;
      const auto mapped = columns.find(key.name);
      if (!hasName(names, mapped == columns.end() ? key.name : std::string_view(mapped->second)))
        return 0;
      ++count;
    }
    return count;
  };
  int most = hasShape(shapeOf(options_.columns), options_.columns);
  for (const RowKey &key : rowKeys())
    most = std::max(most, hasShape(key.shape, {}));
  return hasName(names, "chosen") && hasName(names, "rejected") ? 2 : most;
}

Status RowShapes::refuse(const std::vector<std::string> &names) const {
  constexpr size_t kMostShown = 8;
  std::string list = names.empty() ? "nothing" : "";
  for (size_t index = 0; index < std::min(names.size(), kMostShown); ++index)
    list += (index > 0 ? ", " : "") + excerpt(names[index]);
  list += names.size() > kMostShown ? " and more" : "";
  if (const auto column = missingColumn(options_.columns, names))
    return fail("--columns names {}, but the row has {}", excerpt(*column), list);
  if (options_.columns.empty() && hasName(names, "chosen") && hasName(names, "rejected"))
    return fail("these are preference pairs, and llmc has no loss that compares answers; to learn "
                "the chosen ones, pass --columns completion=chosen, or messages=chosen if they "
                "hold the prompt too");
  return fail(R"(expected a value for "text", "tokens", "messages", "conversations", "prompt" and )"
              R"("completion", or "instruction" and "output"; found {}; name others as in )"
              "--columns prompt=question,completion=answer",
              list);
}

Status RowShapes::checkFlagsApplied() const {
  for (const auto &[key, column] : options_.columns)
    if (!columnsSeen_.contains(column))
      return fail("--columns has {}={}, but no file has all the columns that it names", key,
                  column);
  if (!sawConversation_ && (options_.chat || options_.columns.contains("system")))
    return fail("{} needs prompts with completions, or conversations, and the data has none",
                options_.system ? "--system"
                : options_.chat ? "--chat"
                                : "--columns system");
  if (options_.system && !systemApplied_)
    return fail("--system is for conversations without a system message, and each has its own");
  if (!sawConversation_ && options_.text.chatTemplate)
    options_.warn("no row is put in the template of --chat-template; prompts with completions "
                  "need --chat for that");
  return {};
}

} // namespace llmc

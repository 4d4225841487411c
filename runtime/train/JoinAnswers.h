// Makes few rows of a conversation, in which each answer is learnt just as it would be alone.
#pragma once

#include "runtime/text/Conversation.h"
#include "runtime/train/RowEncoder.h"

namespace llmc {

/// The row of a conversation's last message, with all earlier ones as its prompt.
using EncodeAnswer = std::function<Result<EncodedRow>(Conversation)>;

/// The messages up to `last`, and that one.
Conversation upTo(const Conversation &conversation, size_t last);

/// `answers` are the places of the messages to learn, rising from 1. An answer joins the row before
/// it if its prompt starts with all of that row's tokens, and if the two fit `maxInputs`. One that
/// does not fit has a row of its own, unless an earlier prompt shows that it cannot fit.
Result<std::vector<EncodedRow>> joinAnswers(const Conversation &conversation,
                                            std::span<const size_t> answers, int64_t maxInputs,
                                            const EncodeAnswer &encode);

} // namespace llmc

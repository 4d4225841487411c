#include "test/runtime/collectives/SixRanks.h"

namespace llmc::test {
namespace {

std::string textOf(int64_t rank) { return fmt::format("rank {} says {:x<20}", rank, rank * rank); }

std::span<std::byte> writable(std::string &text) { return std::as_writable_bytes(std::span(text)); }

TEST(OneRank, ExchangesWithItselfAndStartsNoMpi) {
  ASSERT_OK_AND_ASSIGN(const Ranks ranks, Ranks::join(*Mesh::parse("model=1")));
  std::string part = "abc";
  ranks.barrier(ranks.all());
  ranks.broadcast(ranks.all(), part);
  EXPECT_EQ(part, "abc");
  EXPECT_EQ(ranks.reduced(ranks.all(), Reduction::Sum, 2.5), 2.5);
  EXPECT_EQ(ranks.agree(fail("no")).message(), "no");
  EXPECT_EQ(World::current(), nullptr);
}

TEST(OneRank, CannotJoinAMeshWithoutALauncher) {
  EXPECT_THAT(Ranks::join(*Mesh::parse("model=2")).status().message(),
              testing::HasSubstr("model=2 has 2 ranks; start that many processes with mpirun"));
}

TEST(CollectiveCall, RefusesWordsThatMakeNoSense) {
  const Mesh mesh = *Mesh::parse("model=3");
  const auto failure = [&](int64_t CollectiveArguments::*word, int64_t value) {
    CollectiveArguments words{.kind = static_cast<int64_t>(CollectiveKind::ReduceScatter),
                              .axes = 1,
                              .count = 6,
                              .elementBytes = 4};
    words.*word = value;
    const auto call = CollectiveCall::read(std::bit_cast<std::array<uint64_t, 8>>(words), mesh);
    return call.ok() ? "" : call.status().message();
  };
  EXPECT_EQ(failure(&CollectiveArguments::count, int64_t{3} << 32), "");
  EXPECT_THAT(failure(&CollectiveArguments::count, 7),
              testing::HasSubstr("7 elements evenly among 3"));
  EXPECT_THAT(failure(&CollectiveArguments::count, -3), testing::HasSubstr("cannot move -3"));
  EXPECT_THAT(failure(&CollectiveArguments::kind, 5), testing::HasSubstr("kind 5"));
  EXPECT_THAT(failure(&CollectiveArguments::axes, 2), testing::HasSubstr("axes 2"));
  EXPECT_THAT(failure(&CollectiveArguments::elementBytes, 2), testing::HasSubstr("2-byte"));
  EXPECT_FALSE(CollectiveCall::read(std::array<uint64_t, 7>(), mesh).ok());
}

TEST_F(SixRanks, RefuseAMeshOfAnotherSize) {
  EXPECT_EQ(Ranks::join(*Mesh::parse("model=4")).status().message(),
            "the mesh model=4 has 4 ranks, but mpirun started 6");
}

TEST_F(SixRanks, ExchangeWithinTheirGroups) {
  EXPECT_EQ(ranks.replica(), ranks.rank() / 3);
  for (const AxisSet axes : {kBatch, kModel, kBoth}) {
    const std::vector<int> members = membersOn(axes);
    std::string expected;
    int64_t sum = 0;
    for (const int member : members) {
      expected += textOf(member);
      sum += member;
    }
    std::string part = textOf(ranks.rank()), whole(expected.size(), '\0');
    ranks.group(axes).allGather(writable(part), writable(whole).data());
    EXPECT_EQ(whole, expected);

    std::string text(ranks.rank(), 'a');
    ranks.broadcast(axes, text, 1);
    EXPECT_EQ(text, std::string(members[1], 'a'));
    EXPECT_EQ(ranks.reduced(axes, Reduction::Sum, ranks.rank() << 40), sum << 40);
    EXPECT_EQ(ranks.reduced(axes, Reduction::Min, ranks.rank()), members.front());
    EXPECT_EQ(ranks.reduced(axes, Reduction::Max, ranks.rank() + 0.5), members.back() + 0.5);
  }
}

TEST_F(SixRanks, AgreeOnTheFirstFailure) {
  EXPECT_TRUE(ranks.agree({}).ok());
  EXPECT_EQ(ranks.agree(ranks.rank() >= 4 ? fail("disk {}", ranks.rank()) : Status()).message(),
            "rank 4: disk 4");
}

TEST_F(SixRanks, SendMessagesOfAnySizeInPieces) {
  const Group group = ranks.group(kBatch).inPiecesOf(8);
  for (const size_t size : {0, 1, 8, 9, 16, 27}) {
    std::string text = textOf(7).substr(0, size);
    std::vector<std::byte> received(3);
    if (group.place() == 0) {
      group.send(1, writable(text));
    } else {
      group.receive(0, received);
      EXPECT_TRUE(std::ranges::equal(received, writable(text))) << size;
    }
  }
  std::string text = textOf(ranks.rank());
  group.broadcast(writable(text), 1);
  EXPECT_EQ(text, textOf(ranks.rank() % 3 + 3));
}

} // namespace
} // namespace llmc::test

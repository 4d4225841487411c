#include "runtime/collectives/Ranks.h"

#include "runtime/collectives/World.h"

namespace llmc {
namespace {

void reduceIn(const Group *group, Reduction reduction, Element element,
              std::span<std::byte> values) {
  if (group)
    group->allReduce(values, values.data(), element, reduction);
}

} // namespace

Result<Ranks> Ranks::join(const Mesh &mesh) {
  Ranks ranks;
  ranks.mesh_ = mesh;
  if (mesh.ranks() == 1)
    return ranks;
  const std::optional<Launcher> launcher = Launcher::find();
  if (!launcher)
    return fail("the mesh {} has {} ranks; start that many processes with mpirun or srun",
                mesh.text(), mesh.ranks());
  LLMC_ASSIGN(const World *world, World::join(*launcher));
  if (world->everyone().size() != mesh.ranks())
    return fail("the mesh {} has {} ranks, but {} started {}", mesh.text(), mesh.ranks(),
                launcher->name, world->everyone().size());
  ranks.rank_ = world->everyone().place();
  ranks.localRank_ = world->neighbours().place();
  ranks.localCount_ = world->neighbours().size();
  return ranks;
}

const Group &Ranks::group(AxisSet axes) const {
  assert(mesh_.size(axes) > 1);
  const AxisSet others = all() & ~axes;
  std::vector<int> members;
  for (int rank = 0; rank < count(); ++rank)
    if (mesh_.place(rank, others) == place(others))
      members.push_back(rank);
  return World::current()->group(members);
}

const Group *Ranks::meet(AxisSet axes) const {
  if (mesh_.size(axes) == 1)
    return nullptr;
  const Group &members = group(axes);
  members.meet();
  return &members;
}

void Ranks::barrier(AxisSet axes) const { meet(axes); }

void Ranks::broadcast(AxisSet axes, std::span<std::byte> bytes, int64_t root) const {
  if (const Group *members = meet(axes))
    members->broadcast(bytes, root);
}

void Ranks::broadcast(AxisSet axes, std::string &bytes, int64_t root) const {
  size_t size = bytes.size();
  broadcast(axes, std::as_writable_bytes(std::span(&size, 1)), root);
  bytes.resize(size);
  broadcast(axes, std::as_writable_bytes(std::span(bytes)), root);
}

void Ranks::reduce(AxisSet axes, Reduction reduction, std::span<double> values) const {
  reduceIn(meet(axes), reduction, Element::F64, std::as_writable_bytes(values));
}

void Ranks::reduce(AxisSet axes, Reduction reduction, std::span<int64_t> values) const {
  reduceIn(meet(axes), reduction, Element::I64, std::as_writable_bytes(values));
}

Status Ranks::agree(const Status &own) const {
  const int64_t first = reduced(all(), Reduction::Min, own.ok() ? count() : rank_);
  if (first == count())
    return {};
  std::string message = own.ok() ? "" : own.message();
  broadcast(all(), message, first);
  return first == 0 ? Status::failure(message) : fail("rank {}: {}", first, message);
}

void Ranks::send(int64_t rank, std::span<const std::byte> message) const {
  World::current()->everyone().send(rank, message);
}

void Ranks::post(int64_t rank, std::span<const std::byte> message) const {
  World::current()->everyone().post(rank, message);
}

void Ranks::receive(int64_t rank, std::vector<std::byte> &message) const {
  World::current()->everyone().receive(rank, message);
}

} // namespace llmc

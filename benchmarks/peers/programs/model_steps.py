"""The step of a PyTorch model of ResNet-50's 161 tensors, small and large, under `system`.

That is "kvtrain" or "ddp". The gradients cost next to nothing, so the time is that of averaging
them and of SGD with momentum.
"""

import torch
import work
from torch import nn


def shapes() -> list[tuple[int, ...]]:
    """Each convolution is followed by the two vectors of its batch norm."""
    convolutions, channels = [(64, 3, 7, 7)], 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        convolutions.append((4 * width, channels, 1, 1))
        for _ in range(blocks):
            convolutions += [
                (width, channels, 1, 1),
                (width, width, 3, 3),
                (4 * width, width, 1, 1),
            ]
            channels = 4 * width
    layers = [each for shape in convolutions for each in (shape, shape[:1], shape[:1])]
    return [*layers, (1000, channels), (1000,)]


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tensors = nn.ParameterList(torch.zeros(shape) for shape in shapes())

    def forward(self, slope: float) -> torch.Tensor:
        return slope * torch.stack([each.view(-1)[0] for each in self.tensors]).sum()


def main() -> None:
    job = work.settings()
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), work.LR, momentum=0.9)
    if job.system == "ddp":
        import gloo_exit
        import torch.distributed as dist

        dist.init_process_group("gloo")
        rank, leave = dist.get_rank(), gloo_exit.leave
        forward = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    else:
        import kvtrain
        import kvtrain.torch as kvt

        kv = kvtrain.create("dist_sync")
        rank, leave, forward = kv.rank, kv.close, model
        optimizer = kvt.DistributedOptimizer(optimizer, model, kv)

    def one_step(index: int) -> None:
        optimizer.zero_grad()
        forward(1.0 + rank + index).backward()
        optimizer.step()

    took = work.median_ms(job.rounds, one_step)
    work.report(rank, took, [each.detach().view(-1)[0].item() for each in model.tensors])
    leave()


if __name__ == "__main__":
    main()

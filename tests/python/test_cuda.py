import numpy as np
import pytest
import torch
import torch_cases as cases

import kvtrain.torch as kvt

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_an_array_on_a_gpu_that_cannot_be_used_is_an_error_that_names_it(kv):
    class Distant:
        def __dlpack_device__(self):
            return 2, 99

        def __dlpack__(self, **options):
            pytest.fail("there is no stream to export it for")

    kv.init("w", np.zeros(1, np.float32))
    with pytest.raises(ValueError, match=r"'w'.*cannot use device cuda:99"):
        kv.push("w", Distant())


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_push_waits_for_the_callers_stream(kv, dtype):
    values = torch.zeros(1000, 1000, dtype=dtype, device="cuda")
    kv.init("w", values)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        values += 1
        assert kv.pushpull("w", values, out=torch.empty_like(values).T).eq(1).all()


@needs_gpu
@pytest.mark.parametrize("overlap", [False, True])
def test_a_model_trains_on_a_gpu_as_on_the_cpu(kv, overlap):
    def trained(device):
        model = cases.network().to(device)
        inner = torch.optim.SGD(model.parameters(), 0.1)
        optimizer = kvt.DistributedOptimizer(inner, model, kv, overlap=overlap, prefix=device)
        return cases.train(
            model, [optimizer], lambda step: [each.to(device) for each in cases.joined(step)]
        ).cpu()

    torch.testing.assert_close(trained("cuda"), trained("cpu"), atol=1e-4, rtol=0)


@needs_gpu
@pytest.mark.parametrize("update_on", ["server", "worker"])
@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("compression", [None, "2bit-auto"])
def test_many_tensors_of_any_type_and_layout_step_as_on_the_cpu(
    kv, update_on, overlap, compression
):
    def trained(device):
        model = cases.many_tensors().to(device)
        # Powers of two, so that torch's own arithmetic is exact on both.
        inner = torch.optim.SGD(model.parameters(), 0.5)
        optimizer = kvt.DistributedOptimizer(
            inner, model, kv, compression, update_on, overlap, prefix=device
        )
        for _ in range(3):
            optimizer.zero_grad()
            cases.Slopes.apply(0.25, *model).backward()
            optimizer.step()
        return [each.detach().cpu() for each in model]

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.testing.assert_close(trained("cuda"), trained("cpu"))

import torch
from safetensors.torch import load_file
from torch import nn

import kvtrain.torch as kvt


def network():
    return nn.Sequential(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), nn.Linear(4, 1))


def test_the_plain_model_loads_the_export_of_one_with_compiled_parts(kv, tmp_path):
    model = network()
    model[0] = torch.compile(model[0], backend="eager")
    compiled = torch.compile(model, backend="eager")
    assert "_orig_mod.0._orig_mod.1.running_mean" in compiled.state_dict()
    data = torch.utils.data.TensorDataset(torch.randn(16, 3), torch.randn(16, 1))
    with torch.compiler.set_stance("force_eager"):
        optimizer = torch.optim.SGD(compiled.parameters(), 0.1)
        trainer = kvt.Trainer(compiled, optimizer, nn.MSELoss(), kv=kv, job_dir=tmp_path)
        trainer.fit(data, epochs=1, batch_size=8)

    plain = network()
    plain.load_state_dict(load_file(tmp_path / "model.safetensors"))
    torch.testing.assert_close(
        list(plain.state_dict().values()), list(compiled.state_dict().values())
    )

// The shape that the benchmarks give to any set of weights.
#[derive(Module, Debug)]
pub struct Weights<B: Backend> {
    matrices: Vec<Param<Tensor<B, 2>>>,
    vectors: Vec<Param<Tensor<B, 1>>>,
}

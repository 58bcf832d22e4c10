from tests.engines.networks import Case, network

TWINS = {}
CASES = {
    "regression_losses": Case(
        network(
            x="data:shape=1x1x4",
            members="member_dense:3:2",
            mean="ensemble",
            y="data:array=y:shape=1x1x3",
            counts="square",
            moving="dense:3:inputs=x",
            rates="softplus",
            cost="poisson:inputs=mean,counts,members:channel_weights=1,0.5,2",
            pinball="quantile:0.8:inputs=mean,moving:channel_weights=2,0,1",
            absolute="absolute_error:inputs=moving,mean:coefficient=0.5",
            squared="squared_error:inputs=moving,y:channel_weights=0.1,3,1",
            deviance="poisson:inputs=mean,rates",
        ),
        floats=True,
    ),
}

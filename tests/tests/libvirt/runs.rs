//! A run belongs to the controller, not to the terminal.

use steading_tests::{halting_spec, wait_until};

lab_tests! {
    fn ctrl_c_leaves_the_run_going_and_a_destroy_takes_over_from_it(host) {
        let empty = host.contents();
        host.write("s.yaml", halting_spec("machines: {box: {ready: ssh}}"));
        let mut apply = host.start("steading apply s.yaml --yes");
        apply.wait_for_line(&["waiting for SSH"]);
        apply.signal("INT");
        apply.finish().exits(130).says("Run 1 goes on. `steading run watch 1`");
        host.run("steading status").exits(0).says("waiting for SSH").says("Run 1 of stack s is going");
        host.run("steading apply s.yaml --yes --detach").exits(0).says("Run 1 ");

        let mut watch = host.start("steading run watch 1");
        watch.wait_for_line(&["waiting for SSH"]);
        host.run("steading destroy s --yes").exits(0);
        watch.finish().exits(4).says("has taken over");
        assert_eq!(host.contents(), empty);
    }

    fn a_machine_that_never_answers_fails_the_run_and_is_tried_again(host) {
        let spec = halting_spec("machines: {box: {ready: ssh}, fine: }");
        host.apply(&spec, "--detach --timeout 2s").exits(0);
        host.run("steading run watch").exits(3).says("gave up after waiting 2 s for SSH on").says("console log");
        assert_eq!(host.running(), ["s-box", "s-fine"]);
        assert_eq!(host.plan(&spec), ["update machine box live"]);
    }

    fn a_saved_plan_runs_as_it_was_made_or_not_at_all(host) {
        host.write("s.yaml", halting_spec("machines: {web: {count: 1, cloud_init: {password: hunter2}}}"));
        host.run("steading plan s.yaml --out first && steading plan s.yaml --out second && ! grep hunter2 first").exits(0);
        host.run("steading plan s.yaml --out s.yaml").exits(1).says("is not a saved plan");
        host.write("s.yaml", halting_spec("machines: {web: {count: 3}}"));
        host.run("steading apply first --yes").exits(0);
        host.run("steading apply second --yes").exits(1).says("has changed since this plan was made");
        assert_eq!(host.running(), ["s-web-0"]);
    }

    fn commands_that_start_together_share_one_controller_and_agent(host) {
        let commands = [(); 6].map(|()| host.start("steading status --json"));
        for command in commands {
            assert_eq!(command.finish().json()["hosts"][0]["online"], true);
        }
        let daemons = || host.run("cat /proc/[0-9]*/comm 2>/dev/null | grep -c ^steading || :").stdout.trim().to_owned();
        assert_eq!(daemons(), "2");
        host.run("steading local stop").exits(0).says("Stopped");
        wait_until("both have gone", || daemons() == "0");
        host.run("steading local stop").exits(0).says("Nothing");

        let controller = host.start("steading controller run --state-dir home/local/controller --idle-exit 1s");
        let agent = host.start("steading-agent run --state-dir home/local/agent --local home/local/controller/address");
        controller.finish().exits(0).says("nothing has happened");
        agent.finish().exits(0);
    }
}

def test_an_order_holds_across_done_jobs_and_never_redoes_them(project):
    def stage(name, before=None, check="true"):
        run = f"echo {name} >> trace; mkdir busy; sleep 0.1; rmdir busy; {check}"
        return {"run": run} | ({"after": {"stage": before, "order_only": True}} if before else {})

    stages = {"a": stage("a", check="test -e ok"), "b": stage("b", "a"), "c": stage("c", "b", "test -e ok")}
    project.sweep({"stages": stages})
    assert project.launch().exit_code == 1
    project.touch("ok")
    project.succeed("executor.cpus=4")
    project.succeed("--redo", "a")
    assert list(project.plan("--only", "c")) == ["c"]
    project.sweep({"stages": {"b": stage("b"), "d": stage("d", "b"), "c": stage("c", "d", "test -e ok")}})
    project.succeed()
    assert "".join(project.lines("trace")) == "abc" + "ac" + "a" + "d"

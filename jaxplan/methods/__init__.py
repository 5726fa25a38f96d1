"""A folder for each paper."""

# Each is a function from an `AgentSetup` to an agent.
METHODS = {
    "plain": "jaxplan.agents.plain:plain_agent",
    "react": "jaxplan.methods.react.agent:react_agent",
    "reflexion": "jaxplan.methods.reflexion.agent:reflexion_agent",
    "expel": "jaxplan.methods.expel.agent:expel_agent",
    "knowself": "jaxplan.methods.knowself.agent:stored_agent",
    "knowself_prompted": "jaxplan.methods.knowself.prompted:prompted_agent",
    "knowagent": "jaxplan.methods.knowagent.agent:knowagent_agent",
    "wkm": "jaxplan.methods.wkm.agent:WkmAgent",
    "wkm_task": "jaxplan.methods.wkm.agent:task_only_agent",
    "wkm_state": "jaxplan.methods.wkm.agent:state_only_agent",
    "synworld": "jaxplan.methods.synworld.agent:stored_agent",
    "foresight": "jaxplan.methods.foresight.agent:stored_agent",
    "foresight_loop": "jaxplan.methods.foresight.loop:loop_agent",
    "foresight_hypotheses": "jaxplan.methods.foresight.hypotheses:hypotheses_agent",
}
# Methods that train no weights but gather knowledge first, into the setup's `knowledge` folder.
PREPARATIONS = {"expel": "jaxplan.methods.expel.agent:gather_experience"}
